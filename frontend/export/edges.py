"""The tuples, tokens and bounds at the edges of the entry function.

After `hlo-flatten-tuples`, tuples are gone, tokens are empty arrays, and effects keep the order of
the program. For XLA, one token is then led through all the ops that take one.
"""

from collections.abc import Sequence
from functools import cache
from typing import Any, cast

from xdsl.dialects.builtin import FunctionType, ModuleOp, TensorType, TupleType
from xdsl.dialects.func import FuncOp
from xdsl.ir import Attribute, Block, Operation, Region, SSAValue
from xdsl.rewriter import InsertPoint

from xhlo.dialects import hlo
from xhlo.dialects.hlo.base import flattened, leaf_types, with_leaves
from xhlo.dialects.hlo.builder import Builder, Tensor
from xhlo.dialects.hlo.program import find_entry
from xhlo.dialects.ir.graph import all_ops, body_of, insert_before, set_yielded, yielded
from xhlo.dialects.ir.op import SettingAttr
from xhlo.dialects.ir.places import place_of
from xhlo.dialects.types.arrays import Dims, element_of, is_array, shape_of, tensor
from xhlo.dialects.types.elements import S32
from xhlo.errors import InvalidProgramError
from xhlo.frontend.bounds import size_of

_TOKEN = hlo.TokenType()
(_STAND_IN,) = leaf_types([_TOKEN])


def flatten_entry(module: ModuleOp) -> None:
    """XLA compiles StableHLO only if callers pass and get no tuples."""
    if (entry := find_entry(module)) is None:
        return
    if isinstance(signature := entry.attributes.get(hlo.SIGNATURE), FunctionType):
        sides = ([*flattened(types)] for types in (signature.inputs, signature.outputs))
        entry.attributes[hlo.SIGNATURE] = FunctionType.from_lists(*sides)
        return
    block = entry.body.block
    builder = Builder(InsertPoint.at_start(block), entry.location)
    for argument in [each for each in block.args if isinstance(each.type, TupleType)]:
        leaves = [block.insert_arg(type, argument.index) for type in flattened([argument.type])]
        whole = builder.nested(argument.type, (Tensor(builder, leaf) for leaf in leaves))
        argument.replace_all_uses_with(whole.value)
        block.erase_arg(argument)
    assert block.last_op is not None
    results = (Tensor(Builder.before(block.last_op), x) for x in yielded(entry.body))
    block.last_op.operands = [leaf.value for x in results for leaf in x.leaves()]
    entry.update_function_type()


def restore_tokens_and_tuples(module: ModuleOp) -> None:
    entry = find_entry(module)
    signature = entry.attributes.pop(hlo.SIGNATURE, None) if entry else None
    if entry is None or not isinstance(signature, FunctionType):
        return
    inputs, outputs = signature.inputs.data, signature.outputs.data
    flat = FunctionType.from_lists(leaf_types(inputs), leaf_types(outputs))
    if entry.function_type != flat:
        raise InvalidProgramError(f"{hlo.SIGNATURE} does not fit", place_of(entry))
    block, threader = entry.body.block, _Threader(module)
    if signature == flat and not threader.needs_token(entry):
        return
    builder, old = Builder(InsertPoint.at_start(block), entry.location), block.args
    arguments = [Tensor(builder, block.insert_arg(type, len(block.args))) for type in inputs]
    leaves = [leaf for argument in arguments for leaf in argument.leaves()]
    tokens = [leaf for leaf in leaves if leaf.value.type == _TOKEN]
    for argument, leaf in zip(old, leaves, strict=True):
        value = builder.zeros(_STAND_IN).value if leaf in tokens else leaf.value
        value.name_hint = argument.name_hint
        argument.replace_all_uses_with(value)
        block.erase_arg(argument)
    token = None
    if threader.needs_token(entry) or _TOKEN in flattened(outputs):
        (first,) = tokens if len(tokens) == 1 else builder.emit(hlo.AfterAllOp, *tokens)
        token = threader.thread(block, first.value)
    assert block.last_op is not None
    pairs = zip(flattened(outputs), yielded(entry.body), strict=True)
    builder = Builder.before(block.last_op)
    results = (Tensor(builder, token if token and type == _TOKEN else x) for type, x in pairs)
    block.last_op.operands = [builder.nested(type, results).value for type in outputs]
    entry.function_type = signature


def restore_bounds(module: ModuleOp) -> None:
    """Callers pass and get bounded arrays again, in place of padded ones and their sizes."""
    entry = find_entry(module)
    bounded = entry.attributes.pop(hlo.BOUNDED, None) if entry else None
    if entry is None or not isinstance(bounded, SettingAttr):
        return
    places: Sequence[Sequence[tuple[int, int]]] = cast(Any, bounded).data
    (taken, given), block = places, entry.body.block
    builder, count = Builder(InsertPoint.at_start(block), entry.location), len(block.args)
    arrays, sizes = block.args[: count - len(taken)], iter(block.args[count - len(taken) :])

    def padded(x: Tensor) -> Tensor:
        for d in bounded_in(x.value.type):
            (size := next(sizes)).replace_all_uses_with(size_of(x, d).value)
            block.erase_arg(size)
            x = _resized(x, d, builder.constant(x.shape[d], S32), bounded_in(x.value.type)[1:])
        return x

    leaves = enumerate(flattened(x.type for x in arrays))
    types = (_with_bounds(type, [d for n, d in taken if n == k]) for k, type in leaves)
    for old in arrays:
        if (type := with_leaves(old.type, types)) != old.type:
            new = block.insert_arg(type, old.index)
            new.name_hint = old.name_hint
            old.replace_all_uses_with(Tensor(builder, new).map_leaves(padded).value)
            block.erase_arg(old)

    assert block.last_op is not None
    builder = Builder.before(block.last_op)
    values = [Tensor(builder, x) for x in yielded(entry.body)]
    results, ends = values[: len(values) - len(given)], values[len(values) - len(given) :]
    flat = [leaf for x in results for leaf in x.leaves()]
    for (k, d), size in zip(given, ends, strict=True):
        flat[k] = _resized(flat[k], d, size, (*bounded_in(flat[k].value.type), d))
    rest = iter(flat)
    set_yielded(entry.body, [builder.nested(x.value.type, rest).value for x in results])
    entry.update_function_type()


def bounded_in(type: Attribute) -> Dims:
    """The dimensions of a type that `restore_bounds` has made bounded."""
    return getattr(getattr(type, "encoding", None), "data", ())


def _with_bounds(type: Attribute, dimensions: Sequence[int]) -> Attribute:
    if not dimensions:
        return type
    return TensorType(element_of(type).type, shape_of(type), SettingAttr(tuple(dimensions)))


def _resized(x: Tensor, d: int, size: Tensor, bounded: Dims) -> Tensor:
    types = [_with_bounds(tensor(x.shape, x.element), bounded)]
    return x.builder.emit(hlo.SetDimensionSizeOp, x, size, types=types, dimension=d)[0]


def _takes_token(op: Operation) -> bool:
    is_effect = isinstance(op, hlo.CustomCallOp) and op.has_side_effect
    types = *op.operand_types, *op.result_types
    return (is_effect or isinstance(op, hlo.TransferOp)) and _STAND_IN in types


class _Threader:
    def __init__(self, module: ModuleOp) -> None:
        self.functions = hlo.functions_of(module)
        self.threaded: set[FuncOp] = set()
        self.needs_token = cache(self._needs_token)

    def _needs_token(self, op: Operation) -> bool:
        return any(
            self.needs_token(self.functions[each.callee])
            if isinstance(each, hlo.CallOp)
            else _takes_token(each)
            for each in (op, *all_ops(op))
        )

    def thread(self, block: Block, token: SSAValue) -> SSAValue:
        """Leads a token through a block, and gives the last."""
        for op in body_of(block):
            if _takes_token(op):
                token = self._with_tokens(op, token)
            elif isinstance(op, hlo.WhileOp | hlo.ConditionalOp | hlo.CallOp) and self.needs_token(
                op
            ):
                token = self._through(op, token)
        return token

    def _with_tokens(self, op: Operation, token: SSAValue) -> SSAValue:
        operands = [token if x.type == _STAND_IN else x for x in op.operands]
        types = [_TOKEN if type == _STAND_IN else type for type in op.result_types]
        return next((x for x in _rebuilt(op, operands, types) if x.type == _TOKEN), token)

    def _through(self, op: Operation, token: SSAValue) -> SSAValue:
        """The op's regions, or its callee, take the token too and give the last."""
        if (
            isinstance(op, hlo.CallOp)
            and (callee := self.functions[op.callee]) not in self.threaded
        ):
            self.threaded.add(callee)
            self._extend(callee.body, None)
            callee.update_function_type()
        elif isinstance(op, hlo.WhileOp):
            block = op.condition.block
            self.thread(block, block.insert_arg(_TOKEN, len(block.args)))
            self._extend(op.body, None)
        elif isinstance(op, hlo.ConditionalOp):
            for branch in op.branches:
                self._extend(branch, token)
        operands = [*op.operands, *[token] * (not isinstance(op, hlo.ConditionalOp))]
        return _rebuilt(op, operands, [*op.result_types, _TOKEN])[-1]

    def _extend(self, region: Region, token: SSAValue | None) -> None:
        block = region.block
        last = self.thread(block, token or block.insert_arg(_TOKEN, len(block.args)))
        set_yielded(region, [*yielded(region), last])


def _rebuilt(
    op: Operation, operands: Sequence[SSAValue], types: Sequence[Attribute]
) -> Sequence[SSAValue]:
    """Replaces an op with one of other types. Whatever used a stand-in for a token gets another."""
    assert isinstance(op, hlo.HloOp)
    regions = [op.detach_region(region) for region in op.regions]
    results = insert_before(op, twin := op.make(operands, types, regions, **op.settings))
    twin.attributes = op.attributes
    if isinstance(twin, hlo.CustomCallOp):
        # Layouts are listed only for arrays.
        for name, sides in ("operand_layouts", twin.operands), ("result_layouts", results):
            if len(layouts := getattr(op, name)) == len(sides):
                twin.set(
                    **{name: [k for k, x in zip(layouts, sides, strict=True) if is_array(x.type)]}
                )
    for old, new in zip(op.results, results, strict=False):
        new.name_hint = old.name_hint
        stays = new.type == old.type
        old.replace_all_uses_with(new if stays else Builder.before(op).zeros(old.type).value)
    op.detach()
    op.erase()
    return results
