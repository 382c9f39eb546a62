"""XLA cuts long reductions and scans into trees of short windows. Our skeletons cut their own."""

import numpy as np
from xdsl.ir import SSAValue
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern

from xhlo.dialects import hlo
from xhlo.dialects.hlo.builder import Builder, Tensor
from xhlo.dialects.hlo.monoids import Monoid, identity_of, monoids_of
from xhlo.dialects.types.arrays import element_of, rank_of, shape_of
from xhlo.passes.simplify.folding import splat_of


def _monoid(op: object) -> Monoid | None:
    """The op with which a fold of one array combines, if it starts from a neutral value."""
    if not isinstance(op, hlo.FoldOp) or len(monoids := monoids_of(op.combiner)) != 1:
        return None
    if (init := splat_of(op.inits[0])) is None:
        return None
    identity = np.array(identity_of(monoids[0], element_of(op.inits[0]))).astype(init.dtype)
    return monoids[0] if init == identity else None


def _fold_alike(a: hlo.FoldOp, b: hlo.FoldOp) -> bool:
    return _monoid(a) is not None and _monoid(a) is _monoid(b) and a.inits[0] is b.inits[0]


class TreeOfWindows(RewritePattern):
    """reduce(reduce_window(x)) -> reduce(x), where the windows tile the reduced dimensions."""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: hlo.ReduceOp, rewriter: PatternRewriter) -> None:
        tiles = op.inputs[0].owner
        if not (isinstance(tiles, hlo.ReduceWindowOp) and _fold_alike(op, tiles)):
            return
        (x,), counts = tiles.inputs, shape_of(op.inputs[0])
        rows = zip(shape_of(x), counts, tiles.window, tiles.low, strict=True)
        if (
            all(0 <= low <= count * window - size for size, count, window, low in rows)
            and tiles.strides == tiles.window
            and {*tiles.base_dilations, *tiles.window_dilations} == {1}
            and set(tiles.sliding) <= set(op.dimensions)
        ):
            whole = op.of(x, *op.inits, regions=[op.combiner.clone()], **op.settings)
            rewriter.replace(op, whole)


def _scan(like: hlo.ReduceWindowOp, x: Tensor, dimension: int) -> Tensor:
    """A scan along a dimension of `x`, with the combiner, start and direction of another."""
    assert like.scan is not None
    ones = [1] * len(x.shape)
    window = [size if d == dimension else 1 for d, size in enumerate(x.shape)]
    edges = [size - 1 for size in window], [0] * len(window)
    low, high = edges[::-1] if like.scan[1] else edges
    return x.builder.emit(
        hlo.ReduceWindowOp,
        x,
        Tensor(x.builder, like.inits[0]),
        regions=[like.combiner.clone()],
        window=window,
        low=low,
        high=high,
        strides=ones,
        base_dilations=ones,
        window_dilations=ones,
    )[0]


def _as_scan(value: SSAValue) -> hlo.ReduceWindowOp | None:
    op = value.owner
    return op if isinstance(op, hlo.ReduceWindowOp) and op.scan and _monoid(op) else None


def _sliced(value: SSAValue, dimension: int, start: int) -> SSAValue | None:
    """The `x` of which `value` is a run from `start` along one dimension."""
    if not isinstance(op := value.owner, hlo.SliceOp) or set(op.strides) != {1}:
        return None
    ranges = enumerate(zip(op.starts, op.limits, shape_of(op.operand), strict=True))
    fits = all(
        first == start if d == dimension else (first, limit) == (0, size)
        for d, (first, limit, size) in ranges
    )
    return op.operand if fits else None


def _padded(value: SSAValue, like: hlo.FoldOp, dimension: int, low: int) -> SSAValue | None:
    """The `x` that `value` pads along one dimension with the start of a fold."""
    if not isinstance(op := value.owner, hlo.PadOp) or op.operands[1] is not like.inits[0]:
        return None
    fits = all(
        edges[0] == low and edges[1] >= 0 if d == dimension else edges == (0, 0)
        for d, edges in enumerate(zip(op.low, op.high, strict=True))
    )
    return op.operand if fits and not any(op.interior) else None


def _summands(offsets: SSAValue, like: hlo.ReduceWindowOp) -> SSAValue | None:
    """The `t` of which `offsets` is the exclusive scan along the last dimension."""
    assert like.scan is not None
    along, is_reversed = rank_of(offsets) - 1, like.scan[1]
    view = offsets.owner
    if isinstance(view, hlo.ReshapeOp) and shape_of(view.operand) == (*shape_of(offsets), 1):
        offsets = view.operand  # XLA slides no window over just one dimension.
    if not (longer := _sliced(offsets, along, is_reversed)):
        return None
    if inclusive := _padded(longer, like, along, not is_reversed):
        scan = _as_scan(inclusive)
        is_alike = scan and scan.scan == (along, is_reversed) and _fold_alike(scan, like)
        return scan.inputs[0] if scan and is_alike else None
    if not (isinstance(op := longer.owner, hlo.ReduceWindowOp) and _fold_alike(op, like)):
        return None
    count = shape_of(op.inputs[0])[along]
    window = op.window[along], op.low[along], op.high[along]
    is_plain = {*op.strides, *op.base_dilations, *op.window_dilations} == {1}
    is_exclusive = window == ((count, 0, count) if is_reversed else (count, count, 0))
    return op.inputs[0] if is_plain and is_exclusive and op.sliding == (along,) else None


class ScanInBlocks(RewritePattern):
    """scan(blocks) + broadcast(exclusive_scan(the blocks' totals)) -> scan(the blocks in a row)."""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: hlo.ElementwiseOp, rewriter: PatternRewriter) -> None:
        if not (op.operands and (scan := _as_scan(op.operands[0])) and _monoid(scan) is type(op)):
            return
        assert scan.scan is not None
        shape, (last, is_reversed) = shape_of(op.result), scan.scan
        wide = op.operands[1].owner
        if not (isinstance(wide, hlo.BroadcastOp) and 0 < last == len(shape) - 1):
            return
        totals = _summands(wide.operand, scan) if wide.dimensions == tuple(range(last)) else None
        if not totals or shape_of(totals)[:last] != shape[:-1]:
            return
        ends = totals.owner.operand if isinstance(totals.owner, hlo.ReshapeOp) else totals
        is_end = shape_of(ends) == (*shape[:-1], 1)
        if is_end and _sliced(ends, last, 0 if is_reversed else shape[-1] - 1) is op.operands[0]:
            x = Tensor(Builder.before(op), scan.inputs[0])
            whole = _scan(scan, x.reshape(*shape[:-2], shape[-2] * shape[-1]), last - 1)
            rewriter.replace(op, [], [whole.reshape(shape).value])


class ScanOfTranspose(RewritePattern):
    """transpose(scan(pad(transpose(x)))) -> scan(pad(x)), where the two transposes cancel."""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: hlo.TransposeOp, rewriter: PatternRewriter) -> None:
        if not ((scan := _as_scan(op.operand)) and scan.scan):
            return
        (x,), along = scan.inputs, scan.scan[0]
        first = (_padded(x, scan, along, 0) or x).owner
        if not isinstance(first, hlo.TransposeOp):
            return
        if [first.dimensions[d] for d in op.dimensions] == sorted(op.dimensions):
            builder = Builder.before(op)
            source = Tensor(builder, first.operand)
            high = list(map(int.__sub__, shape_of(op.result), source.shape))
            source = source.pad([0] * len(high), high, Tensor(builder, scan.inits[0]))
            rewriter.replace(op, [], [_scan(scan, source, first.dimensions[along]).value])


class ScanOfPadding(RewritePattern):
    """slice(scan(pad(x))) -> scan(x), where the slice drops just the padding."""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: hlo.SliceOp, rewriter: PatternRewriter) -> None:
        if not ((scan := _as_scan(op.operand)) and scan.scan):
            return
        x = _padded(scan.inputs[0], scan, along := scan.scan[0], 0)
        if x and x.type == op.result.type and _sliced(op.result, along, 0):
            rewriter.replace(op, [], [_scan(scan, Tensor(Builder.before(op), x), along).value])
