"""The rules of the opcodes that start and finish an asynchronous op.

The op runs when it starts. Its state is its operands, its result and any context.
"""

import re

import numpy as np

from xhlo.frontend.collectives import mark_asynchronous
from xhlo.frontend.text.instruction_import import InstructionImport, Value
from xhlo.frontend.text.rules.requests import obeying_requests
from xhlo.frontend.text.rules.structure import copy, item_of
from xhlo.frontend.text.rules.table import RULES, rule
from xhlo.frontend.text.shapes import leaves

STEP = re.compile(r"(.+)-(start|update|done)")
"""Any opcode can be made asynchronous by one of these endings."""


@rule("copy-start")
def copy_start(b: InstructionImport) -> Value:
    return copy(b), b.operands[0], b.constant(np.uint32(0))


@rule("copy-done", "async-done", "send-done")
def done(b: InstructionImport) -> Value:
    """The item of the state that is the result."""
    return item_of(b, b.values(1)[0], {"copy-done": 0, "send-done": 2}.get(b.opcode, 1))


@rule("async-start")
def async_start(b: InstructionImport) -> Value:
    """Also `reverse-start` and the like, which stand for a computation of one instruction."""
    shape, operands = b.declared(), tuple(b.operands)
    if not (isinstance(shape, tuple) and len(shape) >= 2):
        b.fail("the shape must be a tuple of the operands, the result and any context")
    if b.opcode == "async-start":
        computation = b.computation("calls")
        b.check_arguments(computation, b.operands)
        result = b.importer.inline(computation, b.operands, b.block)
    else:
        b.opcode, b.shape = b.opcode.removesuffix("-start"), shape[1]
        result = obeying_requests(RULES[b.opcode], b)
    mark_asynchronous(leaves(result))
    return operands, result, *map(b.zeros, shape[2:])


@rule("async-update", "all-reduce-done")
def async_update(b: InstructionImport) -> Value:
    return b.values(1)[0]


@rule("all-gather-start", "collective-permute-start")
def start(b: InstructionImport) -> Value:
    """Unlike other asynchronous ops, these do not put a lone operand in a tuple."""
    state = async_start(b)
    assert isinstance(state, tuple)
    return state if len(b.operands) > 1 else (*b.operands, *state[1:])


@rule("all-reduce-start")
def all_reduce_start(b: InstructionImport) -> Value:
    """Its state is just its result."""
    b.opcode = "all-reduce"
    result = RULES[b.opcode](b)
    mark_asynchronous(leaves(result))
    return result
