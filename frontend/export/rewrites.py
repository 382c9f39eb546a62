"""Rewrites the ops, and the forms of ops, that a format lacks or that XLA cannot compile.

A rule takes an op and a `Tensor` for each operand. It gives what replaces the op, or None.
"""

import math
from collections.abc import Callable, Hashable, Sequence
from enum import Flag, auto
from typing import Any, TypeAlias, TypeVar, cast

from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, SSAValue
from xdsl.rewriter import InsertPoint
from xdsl.utils.hints import isa

from xhlo.dialects import hlo
from xhlo.dialects.hlo.builder import Builder, Tensor, concatenate, inlined, running_totals
from xhlo.dialects.hlo.devices import declared_devices
from xhlo.dialects.hlo.layouts import from_memory, logical_bitcast, reinterpreted, to_memory
from xhlo.dialects.hlo.modules import function_of
from xhlo.dialects.ir.graph import body_of, copy_before, replace
from xhlo.dialects.ir.notes import Notes, add_notes, notes_of
from xhlo.dialects.ir.op import SettingAttr
from xhlo.dialects.ir.places import place_of
from xhlo.dialects.types.arrays import Dims, element_of, shape_of, spell_layout, tensor
from xhlo.dialects.types.elements import F32, F64, PRED, S32, S64, U64, Kind
from xhlo.errors import InvalidProgramError, UnsupportedError
from xhlo.frontend.export.functions import FORMULAS, IN_CHLO
from xhlo.frontend.export.maps import without_map
from xhlo.frontend.export.names import Names
from xhlo.frontend.export.placement import layout_of

Results: TypeAlias = Tensor | Sequence[Tensor] | None
Rule: TypeAlias = Callable[..., Results]
RuleT = TypeVar("RuleT", bound=Rule)


class Format(Flag):
    HLO = auto()
    STABLEHLO = auto()


_RULES: list[tuple[tuple[type[Operation], ...], Format, Rule]] = []

LONGEST_SPLAT = 16
"""Elements. HLO text must list each, so a longer constant that repeats one becomes a broadcast."""


def rule(
    *kinds: type[Operation], only: Format = Format.HLO | Format.STABLEHLO
) -> Callable[[RuleT], RuleT]:
    def enter(function: RuleT) -> RuleT:
        _RULES.append((kinds, only, function))
        return function

    return enter


class Rewriter:
    """Applies the rules to a module, and to whatever they make."""

    def __init__(self, module: ModuleOp, format: Format) -> None:
        self.module, self.format = module, format
        self.names = Names(*hlo.functions_of(module))
        self.formulas: dict[Hashable, str] = {}
        """The function for each kind of op and type of operand."""
        self.rules: dict[type[Operation], list[Rule]] = {}

    def run(self) -> None:
        self.rewrite(self.module.body.block)

    def rewrite(self, block: Block) -> None:
        op = block.first_op
        while op is not None:
            previous, results = op.prev_op, self.apply(op)
            if results is None:
                for region in op.regions:
                    self.rewrite(region.block)
                op = op.next_op
                continue
            values = [x.value for x in ([results] if isinstance(results, Tensor) else results)]
            for old, new in zip(op.results, values, strict=True):
                new.name_hint = new.name_hint or old.name_hint
            following = previous.next_op if previous else block.first_op
            following = op.next_op if following is op else following
            operands = op.operands
            replace(op, values)
            _erase_parts(op, operands)
            op = following

    def apply(self, op: Operation) -> Results:
        if (kind := type(op)) not in self.rules:
            if kind not in (func.FuncOp, func.ReturnOp, *hlo.HLO.operations):
                raise InvalidProgramError(f"XLA has no op {op.name}", place_of(op))
            mine = (each for each in _RULES if issubclass(kind, each[0]) and self.format in each[1])
            self.rules[kind] = [self.composite] * (kind in FORMULAS) + [each[2] for each in mine]
        for each in self.rules[kind]:
            builder = Builder.before(op)
            if (results := each(op, *(Tensor(builder, x) for x in op.operands))) is not None:
                return results
        return None

    def composite(self, op: hlo.ElementwiseOp, *operands: Tensor) -> Results:
        """A call of the function's formula, under a name by which the importers get the op back."""
        kind, first = type(op), operands[0]
        if kind is hlo.CbrtOp and first.element.kind is not Kind.COMPLEX:
            return None
        if kind in IN_CHLO and self.format is Format.STABLEHLO:
            return None
        if (name := self.formulas.get(key := (kind, first.value.type))) is None:
            name = self.formulas[key] = self.names.take(op.name.removeprefix("hlo."))
            block = Block(arg_types=op.operand_types)
            results = Builder(InsertPoint.at_end(block)).trace(FORMULAS[kind], block)
            self.module.body.block.add_op(function_of(name, block, results, False))
        (y,) = first.builder.emit(hlo.CallOp, *operands, types=op.result_types, callee=name)
        own = {"attributes": "{}", "name": op.name, "version": "1"}
        hints = (*((f"composite.{k}", v) for k, v in own.items()),)
        add_notes(
            y.value, Notes(frontend_attributes=notes_of(op.result).frontend_attributes + hints)
        )
        return y


def _erase_parts(op: Operation, operands: Sequence[SSAValue]) -> None:
    """Erases the ops that were parts of the same instruction as `op`, and now have no use."""
    for part in dict.fromkeys(x.owner for x in operands if x.first_use is None):
        if isinstance(part, hlo.ArrayOp) and part.parent and part.location == op.location:
            inputs = part.operands
            replace(part, part.results)
            _erase_parts(op, inputs)


def _copy(op: hlo.HloOp, *operands: Tensor, **changes: Any) -> list[Tensor]:
    """The op again, with other operands, and with these settings or `types`."""
    return Builder.before(op).emit(
        type(op), *operands, **op.settings | {"types": op.result_types} | changes
    )


# What the importers have made of one instruction becomes that instruction again.


def _unrounded(x: Tensor, op: Operation) -> Tensor:
    made = x.value.owner
    if isinstance(made, hlo.ConvertOp | hlo.ReducePrecisionOp) and made.location == op.location:
        return _unrounded(Tensor(x.builder, made.operand), op)
    return x


@rule(hlo.ProductOp)
def _algorithm_rounds_operands(op: hlo.ProductOp, lhs: Tensor, rhs: Tensor) -> Results:
    if "any_f8" in op.algorithm:  # It rounds nothing, and takes no other type.
        are_f8 = lhs.element.name.startswith("f8") and rhs.element.name.startswith("f8")
        return None if are_f8 else _copy(op, lhs, rhs, algorithm="")
    if not op.algorithm:
        return None
    operands = _unrounded(lhs, op), _unrounded(rhs, op)
    return None if operands == (lhs, rhs) else _copy(op, *operands)


@rule(hlo.ConvertOp)
def _request_rounds_result(op: hlo.ConvertOp, x: Tensor) -> Results:
    made, builder = op.operand.owner, x.builder
    if (
        isinstance(made, hlo.ProductOp)
        and made.algorithm
        and made.location == op.location
        and op.operand.has_one_use()
    ):
        operands = (Tensor(builder, operand) for operand in made.operands)
        return builder.emit(type(made), *operands, types=op.result_types, **made.settings)
    if isinstance(made, hlo.FunctionOp | hlo.ErfOp) and notes_of(op.result).accuracy:
        wide = made.operand.owner
        if isinstance(wide, hlo.ConvertOp) and wide.operand.type == op.result.type:
            return Tensor(builder, wide.operand).apply(type(made))
    return None


@rule(hlo.GetTupleElementOp)
def _item_of_a_new_tuple(op: hlo.GetTupleElementOp, whole: Tensor) -> Results:
    made = op.operand.owner
    return Tensor(whole.builder, made.items[op.index]) if isinstance(made, hlo.TupleOp) else None


@rule(hlo.TupleOp)
def _tuple_of_all_items(op: hlo.TupleOp, *items: Tensor) -> Results:
    makers = [each for x in items if isinstance(each := x.value.owner, hlo.GetTupleElementOp)]
    wanted = [(makers[0].operand, k) for k in range(len(items))] if makers else None
    if [(each.operand, each.index) for each in makers] != wanted:
        return None
    whole = makers[0].operand
    return Tensor(items[0].builder, whole) if whole.type == op.result.type else None


# What our passes have made for our own runtime.


@rule(hlo.CustomCallOp)
def _layouts_of_a_call(op: hlo.CustomCallOp, *operands: Tensor) -> Results:
    """A function sees shapes as well as bytes, so it gets those that it was written for."""
    if not isinstance(kept := op.attributes.get(hlo.LAYOUTS), SettingAttr):
        return None
    ranks = [[len(shape_of(x)) for x in side] for side in (op.operands, op.results)]
    if not isa(kept.data, tuple[tuple[Dims, ...], tuple[Dims, ...]]) or [
        [sorted(layout) for layout in side] for side in kept.data
    ] != [[[*range(rank)] for rank in side] for side in ranks]:
        raise InvalidProgramError(f"{hlo.LAYOUTS} does not fit", place_of(op))
    before, after = kept.data
    types = [
        tensor([shape_of(x)[::-1][layout.index(d)] for d in range(len(layout))], element_of(x))
        for x, layout in zip(op.results, after, strict=True)
    ]
    logical = map(from_memory, operands, before)
    results = _copy(op, *logical, types=types, operand_layouts=before, result_layouts=after)
    return list(map(to_memory, results, after))


@rule(hlo.SizeOp)
def _bounded(op: hlo.SizeOp, *operands: Tensor) -> Results:
    """XLA would need to be told every dimension that the op makes dynamic."""
    raise UnsupportedError("bounded dimensions are written after hlo-pad-bounded", place_of(op))


@rule(hlo.ConditionalOp)
def _check_of_a_size(op: hlo.ConditionalOp, selector: Tensor) -> Results:
    """XLA has no way to fail. The size is clamped anyway."""
    targets = [getattr(inner, "target", "") for x in op.branches for inner in body_of(x.block)]
    return () if targets == [hlo.SIZE_ERROR] and not op.results else None


@rule(hlo.CustomCallOp)
def _call_of_our_runtime(op: hlo.CustomCallOp, *operands: Tensor) -> Results:
    if op.target == hlo.SIZE_ERROR:
        return ()
    if not op.target.startswith("xhlo."):
        return None
    from xhlo.runtime import externs, feeds

    builder = Builder.before(op)
    if op.target == externs.RNG_STATE and op.result_types == (tensor([2], U64),):
        bounds = (builder.constant(bound, U64) for bound in U64.limits)
        return builder.emit(hlo.RngOp, *bounds, types=op.result_types, distribution="uniform")
    if op.target in (feeds.INFEED, feeds.OUTFEED) and op.config.isdecimal():
        token, channel = builder.zeros(tensor([0], PRED)), int(op.config[:18])
        kinds = (
            (hlo.InfeedOp, hlo.RecvOp) if op.target == feeds.INFEED else (hlo.OutfeedOp, hlo.SendOp)
        )
        settings = {"channel_id": channel, "is_host_transfer": True} if channel else {}
        types = [*op.result_types, token.value.type]
        return builder.emit(kinds[channel > 0], *operands, token, types=types, **settings)[:-1]
    advice = "; export the module without the pass hlo-lower-collectives"
    raise UnsupportedError(f"XLA cannot make the call {op.target}{advice}", place_of(op))


@rule(hlo.PackOp)
def _pack(op: hlo.PackOp, x: Tensor) -> Results:
    batch, panels, rows, width = shape_of(op.result)
    columns = math.prod(x.shape[d] for d in op.columns)
    matrices = x.transpose(*op.roles).reshape(batch, rows, columns)
    if columns < panels * width:
        copies = [matrices] * math.ceil(panels * width / columns)
        matrices = concatenate(copies, 2)[..., : panels * width]
    return matrices.reshape(batch, rows, panels, width).swap(1, 2)


@rule(hlo.UnpackOp)
def _unpack(op: hlo.UnpackOp, x: Tensor) -> Results:
    (batch, panels, rows, width), shape = x.shape, shape_of(op.result)
    order = tuple(d for dims in op.roles for d in dims)
    columns = math.prod(shape[d] for d in op.columns)
    matrices = x.swap(1, 2).reshape(batch, rows, panels * width)[..., :columns]
    return from_memory(matrices.reshape([shape[d] for d in order]), order[::-1])


@rule(hlo.DftOp)
def _dft(op: hlo.DftOp, x: Tensor) -> Results:
    last = x.swap(op.dimension, -1).apply(hlo.FftOp, fft_type=op.fft_type, fft_length=[op.length])
    return last.swap(op.dimension, -1)


@rule(hlo.SegmentSumOp)
def _segment_sum(op: hlo.SegmentSumOp, terms: Tensor, starts: Tensor) -> Results:
    """A term belongs to the last segment that starts at or before it."""
    graph, (size, *columns) = terms.builder, terms.shape

    def scattered(shape: Dims, places: Tensor, x: Tensor) -> Tensor:
        return graph.emit(
            hlo.ScatterOp,
            *(graph.constant(0, x.element, shape), places, x),
            regions=[graph.region(Tensor.__add__, [tensor((), x.element)] * 2)],
            update_window_dims=range(1, len(shape)),
            inserted_window_dims=[0],
            scatter_dims_to_operand_dims=[0],
            index_vector_dim=1,
        )[0]

    marks = scattered((size,), starts.maximum(0), graph.constant(1, S64, starts.shape))
    seen = running_totals(marks, hlo.AddOp, marks.like(0), 0)
    return scattered((starts.shape[0] - 1, *columns), seen - 1, terms)


@rule(hlo.LapackOp)
def _lapack(op: hlo.LapackOp, *operands: Tensor) -> Results:
    builder = Builder.before(op)
    return builder.emit(hlo.CustomCallOp, *operands, types=op.result_types, **op.settings)


rule(hlo.MapOp)(without_map)


# Forms that our ops allow and XLA's do not.


@rule(hlo.AbsOp, hlo.SignOp)
def _unsigned(op: hlo.AbsOp | hlo.SignOp, x: Tensor) -> Results:
    if x.element.kind is not Kind.UNSIGNED:
        return None
    return x if isinstance(op, hlo.AbsOp) else x.minimum(1)


@rule(hlo.RealOp, hlo.ImagOp)
def _part_of_an_integer(op: hlo.RealOp | hlo.ImagOp, x: Tensor) -> Results:
    if x.element.kind in Kind.INEXACT:
        return None
    return x if isinstance(op, hlo.RealOp) else x.builder.zeros(x.value.type)


@rule(hlo.CompareOp)
def _total_order_of_integers(op: hlo.CompareOp, x: Tensor, y: Tensor) -> Results:
    is_needless = op.total_order and x.element.kind is not Kind.FLOAT
    return _copy(op, x, y, total_order=False) if is_needless else None


@rule(hlo.BitcastConvertOp)
def _bits_of_a_complex_number(op: hlo.BitcastConvertOp, x: Tensor) -> Results:
    element, shape = element_of(op.result), shape_of(op.result)
    if x.element.kind is Kind.COMPLEX:
        parts = [x.apply(part)[..., None] for part in (hlo.RealOp, hlo.ImagOp)]
        return reinterpreted(concatenate(parts, -1), element, shape)
    if element.kind is Kind.COMPLEX:
        both = reinterpreted(x, element.part, (*shape, 2))
        return both[..., 0].apply(hlo.ComplexOp, both[..., 1])
    return None


@rule(hlo.DynamicSliceOp, hlo.DynamicUpdateSliceOp)
def _starts_of_several_types(
    op: hlo.DynamicSliceOp | hlo.DynamicUpdateSliceOp, *operands: Tensor
) -> Results:
    data, starts = operands[: -len(op.starts)], operands[-len(op.starts) :]
    if not op.starts or len({x.element for x in starts}) == 1:
        return None
    clamped = (x.minimum(S64.limits[1]) if x.element is U64 else x for x in starts)
    return _copy(op, *data, *(x.convert(S64) for x in clamped))


@rule(hlo.SelectAndScatterOp)
def _source_of_another_type(op: hlo.SelectAndScatterOp, *operands: Tensor) -> Results:
    """Both go in as a type that holds either. Each computation still works in its own."""
    x, source, _ = operands
    kinds = x.element.kind | source.element.kind
    if x.element is source.element or (kinds is not Kind.FLOAT and kinds not in Kind.INTEGER):
        return None
    is_long = max(x.element.bits, source.element.bits) > 32
    wide = (F32, F64)[is_long] if kinds is Kind.FLOAT else (S32, S64)[is_long]

    def select(*pair: Tensor) -> list[Tensor]:
        return inlined(op.select, *(each.convert(x.element) for each in pair))

    def combine(*pair: Tensor) -> Tensor:
        return inlined(op.combiner, *(each.convert(source.element) for each in pair))[0].convert(
            wide
        )

    regions = [x.builder.region(each, [tensor((), wide)] * 2) for each in (select, combine)]
    (y,) = _copy(op, *(each.convert(wide) for each in operands), types=(), regions=regions)
    return y.convert(source.element)


@rule(hlo.PadOp)
def _pad_of_a_scalar(op: hlo.PadOp, x: Tensor, fill: Tensor) -> Results:
    return None if x.shape else x


@rule(hlo.CollectiveOp)
def _collective_of_nothing(op: hlo.CollectiveOp, x: Tensor) -> Results:
    return x.builder.zeros(op.result.type) if 0 in x.shape else None


@rule(hlo.CollectiveBroadcastOp)
def _broadcast_from_home(op: hlo.CollectiveBroadcastOp, x: Tensor) -> Results:
    if op.home < 0:
        return None
    return _copy(op, x, home=-1, replica_groups=op.groups_from_home(_devices(op)[1]))


def _devices(op: Operation) -> tuple[int, int]:
    return declared_devices(cast(ModuleOp, op.get_toplevel_object()))


# What only HLO text lacks.


@rule(hlo.ConstantOp, only=Format.HLO)
def _long_splat(op: hlo.ConstantOp) -> Results:
    if not op.is_splat or op.array.size <= LONGEST_SPLAT:
        return None
    first = Builder.before(op).insert(hlo.ConstantOp.holding(op.array[(*[0] * op.array.ndim, ...)]))
    return first[0].broadcast(op.array.shape)


@rule(hlo.BroadcastOp, only=Format.HLO)
def _broadcast(op: hlo.BroadcastOp, x: Tensor) -> Results:
    """XLA's keeps the order of the dimensions, and does not repeat those of size 1."""
    sizes = shape_of(op.result)
    kept = [d for d, n in zip(op.dimensions, x.shape, strict=True) if n == sizes[d]]
    if (ordered := tuple(sorted(kept))) == op.dimensions:
        return None
    x = x.reshape([sizes[d] for d in kept]).transpose(list(map(kept.index, ordered)))
    return x if x.shape == sizes else x.broadcast(sizes, ordered)


@rule(hlo.BitcastOp, only=Format.HLO)
def _layout_under_a_bitcast(op: hlo.BitcastOp, x: Tensor) -> Results:
    if layout_of(op.operand) == (needed := spell_layout(op.operand_layout)):
        return None
    add_notes((copy := x.apply(hlo.CopyOp)).value, Notes(x.shape, layout=needed))
    return _copy(op, copy)


# What only StableHLO lacks.

rule(hlo.BitcastOp, only=Format.STABLEHLO)(logical_bitcast)


@rule(hlo.CopyOp, only=Format.STABLEHLO)
def _plain_copy(op: hlo.CopyOp, x: Tensor) -> Results:
    return None if notes_of(op.result).constraints else x


@rule(hlo.GroupedOp, only=Format.STABLEHLO)
def _implied_group(op: hlo.GroupedOp, x: Tensor) -> Results:
    """Where shapes or devices follow from the groups, those must be listed."""
    replicas, partitions = _devices(op)
    if not op.replica_groups and (
        op.group_size or op.mode == "device" or type(op) is hlo.AllToAllOp
    ):
        counts = {"partition": partitions, "device": replicas * partitions}
        size = op.group_size // (partitions if op.mode == "replica_and_partition" else 1)
        op.set(replica_groups=[range(size or counts.get(op.mode, replicas))])
    if isinstance(op, hlo.AllToAllOp):
        op.set(pieces=len(op.replica_groups[0]))
    return None


@rule(hlo.FusionOp, only=Format.STABLEHLO)
def _fusion(op: hlo.FusionOp, *operands: Tensor) -> Results:
    return [Tensor(Builder.before(op), x) for x in copy_before(op, op.body, op.operands)]


@rule(hlo.TopKOp, only=Format.STABLEHLO)
def _smallest(op: hlo.TopKOp, x: Tensor) -> Results:
    if op.largest:
        return None

    def less(a: Tensor, b: Tensor, *_: Tensor) -> Tensor:
        return a.apply(hlo.CompareOp, b, direction="LT", total_order=True)

    places, last = x.builder.iota(x.shape[-1]).broadcast(x.shape), len(x.shape) - 1
    comparator = x.builder.region(less, [tensor((), e) for e in (x.element, x.element, S32, S32)])
    ordered = x.builder.emit(hlo.SortOp, x, places, regions=[comparator], dimension=last)
    return [each[..., : op.k] for each in ordered]
