"""Runs a module op by op: control flow, tuples, nested computations and effects."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache, cached_property
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from xdsl.dialects.builtin import ModuleOp, TupleType
from xdsl.ir import Attribute, Block, Operation, Region, SSAValue

from xhlo.dialects import hlo, loop
from xhlo.dialects.hlo.base import flattened, leaf_types
from xhlo.dialects.hlo.devices import Devices
from xhlo.dialects.ir.graph import yielded
from xhlo.dialects.ir.places import place_of
from xhlo.dialects.ir.search import ops_in
from xhlo.dialects.types.arrays import Dims, element_of, is_array, rank_of, shape_of
from xhlo.errors import Error, ExecutionError, InvalidProgramError, UnsupportedError
from xhlo.reference.bounded import fitted, is_short, resized
from xhlo.reference.collectives import Rank
from xhlo.reference.mailboxes import Mailboxes
from xhlo.reference.meaning import MEANINGS, Array, Computation
from xhlo.reference.movement import from_memory, to_memory
from xhlo.reference.random_numbers import draw

CustomCall: TypeAlias = Callable[[hlo.ExternalOp, Sequence[Array]], Sequence[Array]]
"""Carries out a custom call on flat lists of arrays, each already transposed to its layout."""

Values: TypeAlias = dict[SSAValue, Any]
"""Each value is an array, or a nested tuple of arrays."""

_TOKEN = np.zeros(0, bool)


class Interpreter:
    """A module as a function on flat lists of arrays, in which a token is an empty bool array."""

    def __init__(self, module: ModuleOp, seed: int, custom_call: CustomCall | None) -> None:
        self._module = module
        self._entry, self._functions = hlo.entry_of(module), hlo.functions_of(module)
        self._seed, self._draws = seed, itertools.count()
        self._custom_call = custom_call
        self._steps, self._is_bounded = cache(_steps), bool(ops_in(module, hlo.SizeOp))
        self._is_scalar_code = cache(self._check_scalar_code)

    @cached_property
    def rank(self) -> Rank:
        """Its place among others, which may be set. By default it is alone."""
        return Rank(0, Devices(self._module, 1), Mailboxes(1).port(0))

    def __call__(self, arguments: Sequence[Array]) -> list[Array]:
        body = self._entry.body
        with np.errstate(all="ignore"):
            results = self._run(body, _nest(body.block.arg_types, map(np.asarray, arguments)), {})
        arrays = _leaves(results)
        if self._is_bounded:  # The caller takes arrays at their bounds, and their sizes apart.
            types = leaf_types(self._entry.function_type.outputs)
            arrays = map(resized, arrays, map(shape_of, types))
        return [np.array(leaf, order="C") for leaf in arrays]

    def _run(self, region: Region, arguments: Sequence[Any], values: Values) -> list[Any]:
        values.update(zip(region.block.args, arguments, strict=True))
        *steps, terminator = self._steps(region.block)
        for op, operands, names, dead in steps:
            try:
                results = self._evaluate(op, [values[x] for x in operands], values)
            except MemoryError as error:
                raise ExecutionError(f"out of memory: {error}", place_of(op)) from None
            except Error as error:
                error.place = error.place or place_of(op)
                raise
            values.update(zip(names, results, strict=True))
            for value in dead:
                del values[value]
        return [values[value] for value in terminator.operands]

    def _evaluate(self, op: Operation, operands: list[Any], values: Values) -> Sequence[Any]:
        if self._is_bounded and isinstance(op, hlo.HloOp) and is_short(op, operands):
            op, operands = fitted(op, operands)
        if meaning := MEANINGS.get(type(op)):
            computations = [self._computation(region, values) for region in op.regions]
            results = meaning(op, *computations, *operands)
            return [np.asarray(x) for x in (results if isinstance(results, list) else [results])]
        match op:
            case hlo.TupleOp():
                return [tuple(operands)]
            case hlo.GetTupleElementOp():
                return [operands[0][op.index]]
            case hlo.AfterAllOp():
                return [_TOKEN]
            case hlo.OptBarrierOp():
                return operands
            case hlo.CallOp():
                return self._run(self._functions[op.callee].body, operands, {})
            case hlo.FusionOp():
                return self._run(op.body, operands, {})
            case hlo.WhileOp():
                while self._run(op.condition, operands, values)[0]:
                    operands = self._run(op.body, operands, values)
                return operands
            case hlo.ConditionalOp():
                k = int(~operands[0] if operands[0].dtype == bool else operands[0])
                return self._run(op.branches[k if 0 <= k < len(op.branches) else -1], [], values)
            case hlo.RngOp():
                return [np.asarray(draw(op, self._rng_state(), *operands))]
            case hlo.DeviceIdOp():
                return [self.rank.device_id(op)]
            case hlo.TransferOp():
                return self.rank.transfer(op, *operands)
            case hlo.CollectiveOp():
                combiner = [self._computation(region, values) for region in op.regions]
                result = np.asarray(self.rank.collective(op, operands[0], *combiner))
                is_alike = op.results[0].type == op.operands[0].type
                return [resized(result, operands[0].shape) if is_alike else result]
            case hlo.ExternalOp():
                return self._call_out(op, list(_leaves(operands)))
            case loop.FillOp() if isinstance(element := op.block.first_op, loop.ElementOp):
                return [np.broadcast_to(values[element.tensor], shape_of(op.result))]
            case _:
                message = f"the interpreter runs only the hlo dialect, not {op.name}"
                raise InvalidProgramError(message, place_of(op))

    def _rng_state(self) -> Array:
        return np.array([self._seed % 2**64, next(self._draws)], np.uint64)

    def _call_out(self, op: hlo.ExternalOp, arrays: list[Array]) -> list[Any]:
        if op.target == "xhlo.rng_state":
            return [self._rng_state()]
        if self._custom_call is None:
            raise UnsupportedError(f"no custom call {op.target!r} is registered", place_of(op))
        for k, layout in _laid_out(list(flattened(op.operand_types)), op.operand_layouts):
            arrays[k] = to_memory(arrays[k], layout)
        results = list(self._custom_call(op, [np.array(x, order="C") for x in arrays]))
        types = list(flattened(op.result_types))
        for k, layout in _laid_out(types, op.result_layouts):
            results[k] = from_memory(results[k], shape_of(types[k]), layout)
        return _nest(op.result_types, iter(results))

    def _computation(self, region: Region, values: Values) -> Computation:
        def apply(arrays: Sequence[Array]) -> list[Array]:
            shape = np.broadcast_shapes(*(x.shape for x in arrays))
            if self._is_scalar_code(region):
                results = self._run(region, arrays, values)
                return [x if x.shape == shape else np.broadcast_to(x, shape) for x in results]
            arrays = np.broadcast_arrays(*arrays)
            results = [np.empty(shape, element_of(value).dtype) for value in yielded(region)]
            for at in np.ndindex(shape):
                scalars = self._run(region, [x[*at, ...] for x in arrays], values)
                for result, scalar in zip(results, scalars, strict=True):
                    result[at] = scalar
            return results

        return Computation(apply, _operators_in(region))

    def _check_scalar_code(self, region: Region) -> bool:
        """Whether the region is element-wise on scalars, and so can run on whole arrays instead."""

        def fits(op: Operation) -> bool:
            if any(is_array(x.type) and rank_of(x) for x in (*op.operands, *op.results)):
                return False
            match op:
                case hlo.CallOp():
                    return self._is_scalar_code(self._functions[op.callee].body)
                case hlo.FusionOp() | hlo.MapOp():
                    return self._is_scalar_code(op.body)
                case hlo.TupleOp() | hlo.GetTupleElementOp() | hlo.OptBarrierOp() | hlo.CopyOp():
                    return True
                case _:
                    return isinstance(op, hlo.ElementwiseOp | hlo.BitcastConvertOp | hlo.ConstantOp)

        return all(map(fits, list(region.block.ops)[:-1]))


def interpret(
    module: ModuleOp, seed: int = 0, custom_call: CustomCall | None = None
) -> Interpreter:
    """The function that `module` computes. `seed` fixes the results of `hlo.rng`."""
    return Interpreter(module, seed, custom_call)


class _Step(NamedTuple):
    op: Operation
    operands: list[SSAValue]
    results: list[SSAValue]
    dead: list[SSAValue]
    """The values of this block that nothing needs after the op."""


def _steps(block: Block) -> list[_Step]:
    steps = {op: _Step(op, list(op.operands), list(op.results), []) for op in block.ops}
    last = {value: op for op in block.ops for inner in op.walk() for value in inner.operands}
    for value, op in last.items():
        if value.owner in steps:
            steps[op].dead.append(value)
    return list(steps.values())


def _operators_in(region: Region) -> list[type[Operation]]:
    results, arguments = yielded(region), region.block.args
    found: list[type[Operation]] = []
    for result, old, new in zip(results, arguments, arguments[len(results) :], strict=False):
        op = result.owner
        orders = [(old, new)] if isinstance(op, hlo.SubtractOp) else [(old, new), (new, old)]
        if not isinstance(op, hlo.BinaryOp) or tuple(op.operands) not in orders:
            return []
        found.append(type(op))
    return found


def _leaves(values: Iterable[Any]) -> Iterator[Array]:
    for value in values:
        yield from [value] if isinstance(value, np.ndarray) else _leaves(value)


def _laid_out(types: Sequence[Attribute], layouts: Sequence[Dims]) -> Iterator[tuple[int, Dims]]:
    """The position and the layout of each array that has a choice. A token has no entry."""
    positions = [k for k, type in enumerate(types) if is_array(type) and rank_of(type) > 1]
    return zip(positions, [layout for layout in layouts if len(layout) > 1], strict=False)


def _nest(types: Iterable[Attribute], leaves: Iterator[Array]) -> list[Any]:
    return [
        tuple(_nest(type.types, leaves)) if isinstance(type, TupleType) else next(leaves)
        for type in types
    ]
