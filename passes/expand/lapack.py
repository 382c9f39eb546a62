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
        has_layouts = call.operand_layouts or call.result_layouts
        if not lapack.has_kernel(call.target) or has_layouts or call.has_effects:
            return None
        try:
            routine = Routine.in_memory(
                call.target, call.config, call.operand_types, call.result_types
            )
        except VerifyException as reason:
            raise InvalidProgramError(str(reason), place_of(call)) from None
        if not hlo.is_host_op(call) or _is_left_to_lapack(call, routine):
            return None

        def turned(x: Tensor) -> Tensor:
            return x.swap() if len(x.shape) == len(routine.batch) + 2 else x

        operands = list(map(turned, arguments))
        if routine.name == "trsm":
            return turned(_triangular_solve(routine, *operands))
        return list(map(turned, _kernel(call, routine, operands)))


def _is_left_to_lapack(call: hlo.CustomCallOp, routine: Routine) -> bool:
    if routine.name == "syevd" and not call.results[0].first_use:
        routine = routine._replace(options={**routine.options, "mode": "N"})
    return (target := Target.of(call)).has_lapack and not beats_lapack(routine, target)


def _kernel(call: hlo.CustomCallOp, routine: Routine, operands: list[Tensor]) -> list[Tensor]:
    builder, rank = operands[0].builder, len(routine.batch)
    types = lapack.transposed(call.result_types, rank)
    if 0 in operands[0].shape:
        return [operands[2]] if routine.name == "ormqr" else list(map(builder.zeros, types))
    settings = call.settings | {
        "operand_layouts": lapack.column_major([x.value.type for x in operands], rank),
        "result_layouts": lapack.column_major(types, rank),
    }
    return builder.emit(hlo.LapackOp, *operands, types=types, **settings)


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
