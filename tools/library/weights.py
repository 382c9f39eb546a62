"""Keeps each weight in a library once, however many functions, sizes and processors read it.

Variants want a weight in different *forms*, such as panels of 24 or of 64 columns. The file holds
the form that is asked for first. A variant that needs another makes it at its first call.
"""

import math
from collections.abc import Callable, Iterator, Mapping
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import BlockArgument, SSAValue

from xhlo.dialects import hlo
from xhlo.dialects.hlo.builder import Tensor, build_module
from xhlo.dialects.ir.dead_code import remove_dead_ops
from xhlo.dialects.ir.graph import yielded
from xhlo.dialects.types.arrays import Dims, element_of, shape_of, tensor
from xhlo.dialects.types.blobs import Bytes, borrowed
from xhlo.dialects.types.counts import round_up
from xhlo.dialects.types.elements import BY_NAME
from xhlo.driver.compiler import compile, emit
from xhlo.driver.options import resolve_target
from xhlo.driver.platforms import PLATFORMS
from xhlo.driver.survey import Survey
from xhlo.lowering.binding.split import scheduled, separate
from xhlo.machine.target import Target
from xhlo.runtime.abi import ALIGNMENT
from xhlo.runtime.signature import Signature, leaves

SMALL_BYTES = 16 << 10
"""Another form of so small a weight takes less of the file than the code that would make it."""


class Move(NamedTuple):
    """A transpose or a pack. Neither loses an element, so both can be undone."""

    kind: type[hlo.TransposeOp | hlo.PackOp]
    settings: tuple[tuple[str, Any], ...]
    element: str
    before: Dims
    after: Dims

    def do(self, x: Tensor) -> Tensor:
        return x.reshape(self.before).apply(self.kind, **dict(self.settings))

    def undo(self, x: Tensor) -> Tensor:
        x, settings = x.reshape(self.after), dict(self.settings)
        if self.kind is hlo.TransposeOp:
            return x.transpose(np.argsort(settings["dimensions"]).tolist())
        type = tensor(self.before, x.element)
        return x.builder.insert(hlo.UnpackOp.make([x.value], [type], **settings))[0]


Moves = tuple[Move, ...]


class Form(NamedTuple):
    """The elements in `data`, after these moves."""

    data: Bytes
    moves: Moves = ()

    @property
    def size(self) -> int:
        if not self.moves:
            return len(self.data)
        return math.prod(self.moves[-1].after) * BY_NAME[self.moves[-1].element].size

    def contents(self) -> Bytes:
        if not self.moves:
            return self.data
        flat = np.frombuffer(self.data, BY_NAME[self.moves[0].element].dtype)
        return _data_of(_packer(self.moves)(flat))


def converter(source: Moves, result: Moves) -> ModuleOp:
    """A module that takes a weight in one form, as a flat array, and gives it in another."""

    def convert(x: Tensor) -> Tensor:
        for move in reversed(source):
            x = move.undo(x)
        for move in result:
            x = move.do(x)
        return x

    shape = source[-1].after if source else result[0].before
    return build_module(convert, tensor([math.prod(shape)], BY_NAME[(source + result)[0].element]))


@cache
def _packer(moves: Moves) -> Callable[[NDArray[Any]], NDArray[Any]]:
    return compile(converter((), moves), cache=False)


def take_weights(module: ModuleOp, bound: Mapping[int, NDArray[Any]]) -> list[Form]:
    """Does a scheduled module's work on `bound` arguments and on constants, here and now.

    The module loses those flat parameters, and takes the forms that this gives after its others.
    """
    for by_position in hlo.SIGNATURE, hlo.BOUNDED:
        hlo.entry_of(module).attributes.pop(by_position, None)
    preparation, arguments = separate(module, bound), [bound[k] for k in sorted(bound)]
    origins = list(map(_origin, yielded(hlo.entry_of(preparation).body)))
    known: dict[SSAValue, NDArray[Any]] = {}
    for value, _ in origins:
        if isinstance(value, BlockArgument):
            known[value] = arguments[value.index]
        elif isinstance(value.owner, hlo.ConstantOp):
            known[value] = value.owner.array
    if others := list(dict.fromkeys(value for value, _ in origins if value not in known)):
        known.update(zip(others, _computed(preparation, others, arguments), strict=True))
    return [Form(_data_of(known[value]), moves) for value, moves in origins]


def _origin(value: SSAValue) -> tuple[SSAValue, Moves]:
    """The value of which this one is only a rearrangement."""
    moves: Moves = ()
    while isinstance(op := value.owner, hlo.ReshapeOp | hlo.TransposeOp | hlo.PackOp):
        if not isinstance(op, hlo.ReshapeOp):
            shapes, settings = (shape_of(op.operand), shape_of(value)), (*op.settings.items(),)
            moves = Move(type(op), settings, element_of(value).name, *shapes), *moves
        value = op.operand
    return value, moves


def _computed(
    preparation: ModuleOp, values: list[SSAValue], arguments: list[NDArray[Any]]
) -> Iterator[NDArray[Any]]:
    """Some values of a preparation, from code for this processor, whichever it was made for."""
    body = hlo.entry_of(preparation).body.detach_block(0)
    assert body.last_op is not None
    body.erase_op(body.last_op)
    module = hlo.module_of(body, values)
    remove_dead_ops(body)
    module.attributes.update(preparation.attributes)
    (host := resolve_target(fast_math=Target.of(module).fast_math)).attach(module)
    executable = emit(scheduled(module), Signature.of(module), Survey.of(module), host)
    return leaves(PLATFORMS["cpu"].load(executable, seed=0)(*arguments))


def _data_of(array: NDArray[Any]) -> Bytes:
    return borrowed(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)


class Room:
    """A stretch of memory in which each form has an aligned place."""

    def __init__(self) -> None:
        self.offsets, self.size = dict[Form, int](), 0

    def add(self, form: Form) -> None:
        if form not in self.offsets:
            self.offsets[form] = self.size
            self.size += round_up(form.size or 1, ALIGNMENT)

    def contents(self) -> Iterator[Bytes]:
        """Packs one weight at a time, so that they are never all in memory twice."""
        for form in self.offsets:
            yield form.contents()
            yield bytes(round_up(form.size or 1, ALIGNMENT) - form.size)


class Store:
    """The forms that are in the file."""

    def __init__(self) -> None:
        self.room, self._first = Room(), dict[Bytes, Form]()

    def source_of(self, form: Form) -> Form:
        """The form in the file from which this one is made. That may be the form itself."""
        first = self._first.setdefault(form.data, form)
        # Weights of different types may happen to have the same bytes.
        if form.size <= SMALL_BYTES or len({x.element for x in first.moves + form.moves}) > 1:
            first = form
        self.room.add(first)
        return first
