"""The whole compiler, as lists of passes that read from top to bottom."""

from xdsl.passes import ModulePass

from xhlo.lowering.buffers.assign_offsets import AssignOffsetsPass
from xhlo.lowering.buffers.bufferize import BufferizePass
from xhlo.lowering.cpu.prefetch import PrefetchRowsPass
from xhlo.lowering.elemental.expand import ExpandElementsPass
from xhlo.lowering.kernel.lower_fusions import LowerFusionsPass
from xhlo.lowering.math.expand import ExpandMathPass
from xhlo.lowering.math.narrow_floats import LegalizeTypesPass
from xhlo.lowering.math.share import ShareMathPass
from xhlo.lowering.schedule.cached_loops import ScheduleLoopsPass
from xhlo.lowering.schedule.choose import ChooseSchedulesPass
from xhlo.lowering.schedule.pack_weights import PackWeightsPass
from xhlo.lowering.vector.choose_lanes import VectorizePass
from xhlo.lowering.vector.sink_loads import SinkLoadsPass
from xhlo.lowering.vector.unroll_rows import UnrollRowsPass
from xhlo.passes.accumulate import AccumulateWindowsPass
from xhlo.passes.bounded import PadBoundedPass
from xhlo.passes.combine_all_reduces import CombineAllReducesPass
from xhlo.passes.dissolve_fusions import DissolveFusionsPass
from xhlo.passes.expand.batch_norm import ExpandBatchNormPass
from xhlo.passes.expand.bitcast import ExpandBitcastPass
from xhlo.passes.expand.cholesky import ExpandCholeskyPass
from xhlo.passes.expand.custom_call_layouts import ExpandCustomCallLayoutsPass
from xhlo.passes.expand.fft import ExpandFftPass
from xhlo.passes.expand.lapack import ExpandLapackPass
from xhlo.passes.expand.maps import ExpandMapsPass
from xhlo.passes.expand.rng import ExpandRngPass
from xhlo.passes.expand.rng_bit_generator import ExpandRngBitGeneratorPass
from xhlo.passes.expand.select_and_scatter import ExpandSelectAndScatterPass
from xhlo.passes.expand.split_fft import SplitFftPass
from xhlo.passes.expand.triangular_solve import ExpandTriangularSolvePass
from xhlo.passes.expand.winograd import WinogradPass
from xhlo.passes.flatten_tuples import FlattenTuplesPass
from xhlo.passes.fusion import FusePass
from xhlo.passes.hoist_stacks import HoistStacksPass
from xhlo.passes.inline import InlinePass
from xhlo.passes.lift_constants import LiftConstantsPass
from xhlo.passes.lower_collectives import LowerCollectivesPass
from xhlo.passes.map_loops import MapLoopsPass
from xhlo.passes.materialize_inits import MaterializeInitsPass
from xhlo.passes.merge_fusions import MergeFusionsPass
from xhlo.passes.order_ops import OrderOpsPass
from xhlo.passes.pieces import JoinPiecesPass
from xhlo.passes.repeats.late import InlineLatePass
from xhlo.passes.repeats.outline import OutlineRepeatsPass
from xhlo.passes.restore import RestoreOpsPass
from xhlo.passes.separate_windows import SeparateWindowsPass
from xhlo.passes.simplify import SimplifyPass
from xhlo.passes.simplify_loops import SimplifyLoopsPass
from xhlo.passes.split_reductions import SplitReductionsPass
from xhlo.passes.wide.arrange_rows import ArrangeRowsPass
from xhlo.passes.wide.expose_masks import ExposeMasksPass
from xhlo.passes.wide.online_softmax import OnlineSoftmaxPass
from xhlo.passes.wide.recompute import RecomputeWidePass
from xhlo.passes.widen_scatters import WidenScattersPass


def pipeline(platform: str = "cpu") -> list[ModulePass]:
    """A fresh list of the passes that take a module to stage `buffers`."""
    return [
        # simplified
        PadBoundedPass(),
        FlattenTuplesPass(),
        InlinePass(heavy=False),
        ExpandMapsPass(),
        ExpandBitcastPass(),
        ExpandCustomCallLayoutsPass(),
        ExpandLapackPass(),
        ExpandBatchNormPass(),
        *([] if platform == "cpu" else [ExpandFftPass()]),
        ExpandCholeskyPass(),
        ExpandTriangularSolvePass(),
        ExpandRngPass(),
        ExpandRngBitGeneratorPass(),
        DissolveFusionsPass(),
        RestoreOpsPass(),
        WidenScattersPass(),
        CombineAllReducesPass(),
        LowerCollectivesPass(),
        ExpandSelectAndScatterPass(),
        SeparateWindowsPass(),
        WinogradPass(),
        SimplifyLoopsPass(),
        HoistStacksPass(),
        AccumulateWindowsPass(),
        MapLoopsPass(),
        SimplifyPass(),
        # fused
        JoinPiecesPass(),
        *([SplitReductionsPass()] if platform == "cpu" else []),
        OutlineRepeatsPass(),
        SplitFftPass(),
        OnlineSoftmaxPass(),
        ArrangeRowsPass(),
        ExposeMasksPass(),
        RecomputeWidePass(),
        FusePass(),
        LiftConstantsPass(),
        InlineLatePass(),
        # scheduled
        PackWeightsPass(),
        OrderOpsPass(),
        ScheduleLoopsPass(),
        ChooseSchedulesPass(),
        # loops
        MaterializeInitsPass(),
        MergeFusionsPass(),
        LowerFusionsPass(),
        InlinePass(),
        ExpandElementsPass(),
        # buffers
        ShareMathPass(),
        ExpandMathPass(),
        LegalizeTypesPass(),
        *(
            [VectorizePass(), UnrollRowsPass(), SinkLoadsPass(), PrefetchRowsPass()]
            if platform == "cpu"
            else []
        ),
        BufferizePass(),
        AssignOffsetsPass(),
    ]


STAGES: dict[str, type[ModulePass]] = {
    "simplified": SimplifyPass,
    "fused": InlineLatePass,
    "scheduled": ChooseSchedulesPass,
    "loops": ExpandElementsPass,
    "buffers": AssignOffsetsPass,
}
"""The last pass of each stage."""
