"""Checks a module of any stage, in linear time, and says where it is wrong.

Beyond each op's own verifier, this checks what xDSL leaves out: that values are defined before
they are used, that a fusion is isolated, and that calls match their callees and do not recurse.
"""

import sys
from collections.abc import Container, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cache
from graphlib import CycleError, TopologicalSorter

from xdsl.dialects.builtin import FunctionType, ModuleOp, TupleType
from xdsl.dialects.func import FuncOp
from xdsl.ir import Attribute, Block, Operation, SSAValue
from xdsl.irdl import VariadicDef
from xdsl.traits import IsTerminator, NoTerminator
from xdsl.utils.exceptions import VerifyException
from xdsl.utils.hints import isa

from xhlo.dialects import hlo
from xhlo.dialects.hlo.base import describe_all, flattened, is_value_type
from xhlo.dialects.ir.op import Op, SettingAttr, require
from xhlo.dialects.ir.places import place_of, placed
from xhlo.dialects.types.arrays import element_of, is_array, shape_of
from xhlo.dialects.types.limits import MAX_EXPANSION, MAX_NESTING, check_limit, check_shape
from xhlo.errors import Error, InvalidProgramError


def verify(module: ModuleOp, copies: Container[Operation] | None = None) -> None:
    """Raises an `xhlo.Error`, with a place, unless `module` is well formed.

    An importer tells which ops are `copies` of others, and so need no look. Nor do the functions
    and returns that it has made.
    """
    verifier = _Verifier(copies, hlo.is_symbolic(module))
    verifier.visit(module, set(), 0)
    _check_calls(hlo.functions_of(module, with_helpers=True), verifier.outlines)


@dataclass
class _Outline:
    """A function's count of ops, how deep they nest, and its calls with their depths."""

    size: int = 0
    depth: int = 0
    calls: list[tuple[hlo.CallOp, int]] = field(default_factory=list[tuple[hlo.CallOp, int]])


class _Verifier:
    def __init__(self, copies: Container[Operation] | None, is_symbolic: bool) -> None:
        self.copies, self.is_imported = copies or (), copies is not None
        self.is_symbolic = is_symbolic
        self.outlines: dict[str, _Outline] = {}
        self.outline = _Outline()
        self.known: set[Hashable] = set()
        """The types, by identity, and the forms of ops that have passed."""

    def visit(self, op: Operation, visible: set[SSAValue], depth: int) -> None:
        try:
            for operand in op.operands:
                if operand not in visible:
                    name = f"%{operand.name_hint}" if operand.name_hint else "an operand"
                    require(False, f"{name} is not defined at this point")
            for region in op.regions:
                check_limit("the nesting of computations", depth, MAX_NESTING)
                self.outline.depth = max(self.outline.depth, depth)
                require(len(region.blocks) == 1, "a region must have exactly one block")
                is_isolated = isinstance(op, hlo.FusionOp | FuncOp)
                self.visit_block(op, region.block, set() if is_isolated else visible, depth + 1)
            if depth == 1:
                require(not isinstance(op, hlo.HloOp), "this must be in a function")
            if op not in self.copies and (form := _form(op)) not in self.known:
                self.check_op(op)
                self.known.add(form)
        except (VerifyException, Error) as failure:
            raise placed(failure, place_of(op)) from None
        self.outline.size += 1
        if type(op) is hlo.CallOp:
            self.outline.calls.append((op, depth - 1))
        elif type(op) is FuncOp:
            self.outlines[op.sym_name.data], self.outline = self.outline, _Outline()

    def visit_block(self, op: Operation, block: Block, visible: set[SSAValue], depth: int) -> None:
        defined: list[SSAValue] = list(block.args)
        self.check_types(defined)
        visible.update(defined)
        for inner in block.ops:
            self.visit(inner, visible, depth)
            visible.update(inner.results)
            defined += inner.results
        visible.difference_update(defined)
        is_ended = block.last_op is not None and block.last_op.has_trait(IsTerminator)
        require(is_ended or op.has_trait(NoTerminator), f"a region of {op.name} has no terminator")

    def check_types(self, values: Iterable[SSAValue]) -> None:
        for value in values:
            if id(value.type) not in self.known:
                _check_type(value.type)
                if not self.is_symbolic and hlo.is_open(value.type):
                    require(False, f"{value.type} needs a module marked {hlo.SYMBOLIC}")
                self.known.add(id(value.type))

    def check_op(self, op: Operation) -> None:
        self.check_types(op.results)
        if isinstance(op, hlo.HloOp) and _is_as_defined(op):
            Op.verify_(op)
        elif isinstance(op, Op):
            op.verify_operand_count()
            op.verify_()
        elif not self.is_imported:
            _check_foreign(op)
        if isinstance(op, FuncOp):
            _check_function(op)
        elif type(op) is hlo.SymbolicOp:
            require(self.is_symbolic, f"this needs a module marked {hlo.SYMBOLIC}")
        elif type(op) is ModuleOp:
            hlo.known_parameters(op)


def _is_as_defined(op: hlo.HloOp) -> bool:
    """Whether an op of ours has tensors, regions and settings where its definition has them.

    xDSL's own check of that says what is wrong, but takes longer than all else that we do here.
    """
    if (parts := _parts_of(type(op))) is None:
        return False
    operands, results, regions, properties = parts
    return (
        len(op.operands) in operands
        and len(op.results) in results
        and len(op.regions) in regions
        and {(name, type(value)) for name, value in op.properties.items()} == properties
        and {value.type.name for value in (*op.operands, *op.results)} <= {"tensor"}
        and (type(op) is not hlo.ReturnOp or op.next_op is None)
        and not op.successors
    )


@cache
def _parts_of(kind: type[hlo.HloOp]) -> tuple[range, range, range, set[tuple[str, type]]] | None:
    """The possible numbers of an op's operands, results and regions, and its properties."""
    if not kind.__module__.startswith(hlo.__name__):
        return None  # A user's op may have any constraints.

    def counts(parts: Sequence[tuple[str, object]]) -> range:
        lists = sum(isinstance(part, VariadicDef) for _, part in parts)
        least = len(parts) - lists
        return range(least, sys.maxsize, lists) if lists else range(least, least + 1)

    definition = kind.get_irdl_definition()
    properties: set[tuple[str, type]] = {(name, SettingAttr) for name in kind.declared_settings()}
    if kind is hlo.ConstantOp:
        properties.add(("literal", hlo.LiteralAttr))
    operands, results = counts(definition.operands), counts(definition.results)
    return operands, results, counts(definition.regions), properties


def _check_foreign(op: Operation) -> None:
    """xDSL's verifiers trust the ops around their own, which may be malformed too."""
    try:
        op.verify_()
    except (LookupError, AttributeError, AssertionError, TypeError, ValueError) as error:
        raise VerifyException(f"this op or one around it is malformed ({error!r})") from None


def _form(op: Operation) -> Hashable:
    """All that decides whether an op is valid. Programs repeat a few forms of the simple ops."""
    if op.regions or not isinstance(op, hlo.IndexedOp):
        return op
    form: list[Hashable] = [type(op), len(op.results), *op.properties]
    for value in *op.operands, *op.results:
        form.append(id(value.type))
    for each in op.properties.values():
        # The text of a setting tells 1 from 1.0 and from true.
        form.append(repr(each.data) if type(each) is SettingAttr else each)
    return tuple(form)


def _check_type(type: Attribute, depth: int = 0) -> None:
    check_limit("the nesting of tuples", depth, MAX_NESTING)
    if is_array(type):
        check_shape(shape_of(type), element_of(type).size)
    elif isinstance(type, TupleType):
        for item in type.types:
            _check_type(item, depth + 1)


def _check_function(function: FuncOp) -> None:
    require(isinstance(function.parent_op(), ModuleOp), "a function cannot be nested")
    require(function.get_return_op(), "a function must end with func.return")
    visibility = function.sym_visibility.data if function.sym_visibility else "public"
    require(
        visibility in ("public", "private", "nested"),
        "the visibility must be public, private or nested",
    )
    for name, entries, types in (
        ("arg_attrs", function.arg_attrs, function.function_type.inputs),
        ("res_attrs", function.res_attrs, function.function_type.outputs),
    ):
        fits = entries is None or len(entries) == len(types)
        require(fits, f"{name} must have an entry for each of {len(types)} types")
    signature = function.attributes.get(hlo.SIGNATURE, function.function_type)
    if not isinstance(signature, FunctionType):
        raise VerifyException(f"{hlo.SIGNATURE} must be a function type")
    if function.sym_name.data == hlo.ENTRY or hlo.SIGNATURE in function.attributes:
        for type in (*signature.inputs, *signature.outputs):
            if not (is_array(type) or is_value_type(type) or hlo.is_open(type)):
                require(False, f"{type} is not a type of HLO")
    if (bounded := function.attributes.get(hlo.BOUNDED)) is not None:
        hlo.check_bounded(bounded, signature.inputs.data, signature.outputs.data)
    if (donated := function.attributes.get(hlo.DONATED)) is not None:
        inputs, outputs = (list(flattened(ts)) for ts in (signature.inputs, signature.outputs))
        pairs = donated.data if isinstance(donated, SettingAttr) else None
        require(
            isa(pairs, tuple[tuple[int, int], ...])
            and all(0 <= i < len(inputs) and 0 <= o < len(outputs) for i, o in pairs)
            and all(inputs[i] == outputs[o] for i, o in pairs)
            and all(len(set(column)) == len(pairs) for column in zip(*pairs, strict=True)),
            f"{hlo.DONATED} must pair arguments with results of their types, each at most once",
        )


def _check_calls(functions: dict[str, FuncOp], outlines: dict[str, _Outline]) -> None:
    for outline in outlines.values():
        for call, _ in outline.calls:
            _check_call(call, functions.get(call.callee))
    graph = {name: {c.callee: c for c, _ in outline.calls} for name, outline in outlines.items()}
    try:
        order = list(TopologicalSorter(graph).static_order())
    except CycleError as error:
        cycle: list[str] = error.args[1][::-1]
        place = place_of(graph[cycle[0]][cycle[1]])
        raise InvalidProgramError(f"recursion: {' calls '.join(cycle)}", place) from None
    for outline in map(outlines.__getitem__, order):
        for call, depth in outline.calls:
            outline.size += outlines[call.callee].size
            outline.depth = max(outline.depth, depth + outlines[call.callee].depth)
            if outline.size > MAX_EXPANSION or outline.depth > MAX_NESTING:
                place = place_of(call)
                check_limit("the number of ops, once inlined,", outline.size, MAX_EXPANSION, place)
                check_limit("the nesting of computations", outline.depth, MAX_NESTING, place)


def _check_call(call: hlo.CallOp, callee: FuncOp | None) -> None:
    if callee is None:
        raise InvalidProgramError(f"there is no function @{call.callee}", place_of(call))
    for verb, expected, found in (
        ("takes", callee.function_type.inputs.data, call.operand_types),
        ("returns", callee.function_type.outputs.data, call.result_types),
    ):
        if expected != found:
            message = f"{call.callee} {verb} {describe_all(expected)}, not {describe_all(found)}"
            raise InvalidProgramError(message, place_of(call))
