"""Turns jaxlib's calls of LAPACK into ops that are compiled."""

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.utils.exceptions import VerifyException

from xhlo.analysis.matrices import beats_lapack
from xhlo.dialects import hlo
from xhlo.dialects.hlo import lapack
from xhlo.dialects.hlo.builder import Tensor
from xhlo.dialects.hlo.lapack import Routine
from xhlo.dialects.ir.dead_code import remove_dead_ops
from xhlo.dialects.ir.places import place_of
from xhlo.dialects.ir.search import ops_in
from xhlo.dialects.types.arrays import shape_of
from xhlo.errors import InvalidProgramError
from xhlo.machine.target import Target
from xhlo.passes.expand.rule import Expansion, Replacement

_FORMS = {"N": "NO_TRANSPOSE", "T": "TRANSPOSE", "C": "ADJOINT"}


class ExpandLapackPass(Expansion):
    """Replaces calls of LAPACK on small matrices, or on any if there is no LAPACK, with ops.

        custom_call(a) target = "lapack_sgetrf_ffi"      =>   lapack(a) target = "lapack_sgetrf_ffi"
        custom_call(a, b) target = "lapack_strsm_ffi"    =>   triangular_solve(a, b)

    The calls have lost their layouts, so their matrices are transposed. The ops' are not.
    """

    name = "hlo-expand-lapack"
    kind = hlo.CustomCallOp

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        if any(call.target.endswith("evd_ffi") for call in ops_in(op, hlo.CustomCallOp)):
            # JAX asks for eigenvectors even where it does not use them.
            for function in hlo.functions_of(op).values():
                remove_dead_ops(function.body.block)
        super().apply(ctx, op)

    def rule(self, call: hlo.CustomCallOp, *arguments: Tensor) -> Replacement:
        has_layouts, target = call.operand_layouts or call.result_layouts, Target.of(call)
        if not lapack.has_kernel(call.target) or has_layouts or call.has_effects:
            return None
        types = call.operand_types, call.result_types
        try:
            routine = Routine.in_memory(call.target, call.config, *types)
        except VerifyException as reason:
            raise InvalidProgramError(str(reason), place_of(call)) from None
        if routine.name == "syevd" and not call.results[0].first_use:
            routine = routine._replace(options={**routine.options, "mode": "N"})
        if not hlo.is_host_op(call) or (target.has_lapack and not beats_lapack(routine, target)):
            return None
        rank = len(routine.batch)
        takes, gives = (lapack.transposed(each, rank) for each in types)

        def turned(x: Tensor) -> Tensor:
            return x.swap() if len(x.shape) == rank + 2 else x

        builder, operands = arguments[0].builder, list(map(turned, arguments))
        if routine.name == "trsm":
            results = [_triangular_solve(routine, *operands)]
        elif 0 in shape_of(takes[0]):
            results = list(map(builder.zeros, gives))
            results[0] = operands[2] if routine.name == "ormqr" else results[0]
        else:
            results = builder.emit(
                hlo.LapackOp,
                *operands,
                types=gives,
                **call.settings
                | {
                    "operand_layouts": lapack.column_major(takes, rank),
                    "result_layouts": lapack.column_major(gives, rank),
                },
            )
        return list(map(turned, results))


def _triangular_solve(routine: Routine, a: Tensor, b: Tensor) -> Tensor:
    options = routine.options
    return a.builder.emit(
        hlo.TriangularSolveOp,
        a,
        b,
        left_side=options["side"] == "L",
        lower=options["uplo"] == "L",
        unit_diagonal=options["diag"] == "U",
        transpose_a=_FORMS[str(options["trans_x"])],
    )[0]
