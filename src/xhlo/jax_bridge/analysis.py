"""What JAX's `Compiled` says of a program: its text, its cost and its memory."""

from dataclasses import dataclass
from math import prod

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation

from xhlo import frontend
from xhlo.dialects import hlo
from xhlo.dialects.hlo.program import host_ops
from xhlo.dialects.ir.graph import all_ops
from xhlo.dialects.types.arrays import bytes_of, count_of, is_array
from xhlo.driver.compiler import compiling, parse
from xhlo.driver.options import INTERPRETER, resolve_target
from xhlo.driver.stages import passes_to, run_passes
from xhlo.frontend.stablehlo.syntax.resources import supplying
from xhlo.jax_bridge.program import Program
from xhlo.passes.lower_collectives import LowerCollectivesPass


@dataclass(frozen=True)
class MemoryStats:
    """With the names that XLA's have. Arrays count whole, on however many devices they are."""

    generated_code_size_in_bytes: int
    argument_size_in_bytes: int
    output_size_in_bytes: int
    alias_size_in_bytes: int
    temp_size_in_bytes: int
    peak_memory_in_bytes: int
    host_generated_code_size_in_bytes: int = 0
    host_argument_size_in_bytes: int = 0
    host_output_size_in_bytes: int = 0
    host_alias_size_in_bytes: int = 0
    host_temp_size_in_bytes: int = 0


@dataclass(frozen=True)
class Analysis:
    program: Program

    def as_text(self) -> str:
        """HLO, with our fusions."""
        return frontend.print_hlo(self._fused())

    def cost_analysis(self) -> dict[str, float]:
        """As in XLA, the body of a loop counts once."""
        module = self._fused()
        kernels = host_ops(hlo.entry_of(module).body.block)
        touched = [x for op in kernels if _is_kernel(op) for x in (*op.operands, *op.results)]
        return {
            "flops": float(sum(map(_flops, all_ops(module)))),
            "bytes accessed": float(sum(bytes_of(x) for x in touched if is_array(x.type))),
        }

    def memory_analysis(self) -> MemoryStats:
        signature, executable = self.program.function.signature, self.program.executable
        code = [*executable.host_code, executable.device_code] if executable else []
        arena = executable.arena_bytes if executable else 0
        return MemoryStats(
            sum(map(len, code)),
            sum(array.nbytes for array in signature.flat_parameters),
            sum(array.nbytes for array in signature.flat_results),
            sum(signature.flat_results[result].nbytes for result in signature.donors),
            arena,
            signature.nbytes + arena,
        )

    def _fused(self) -> ModuleOp:
        """The module is compiled again this far, so that no other compile has to keep it."""
        source, options = self.program.source, self.program.source.options
        platform = "cpu" if options.platform == INTERPRETER else options.platform
        with compiling(), supplying(source.resources):
            module = parse(source.text)
            resolve_target(platform=platform, fast_math=options.fast_math).attach(module)
            # XLA's formats have collectives, but not the calls that we make of them.
            passes = passes_to("fused", module, platform)
            run_passes([step for step in passes if step != LowerCollectivesPass()], module)
        return module


def _is_kernel(op: Operation) -> bool:
    return isinstance(op, hlo.FusionOp | hlo.CustomCallOp)


def _flops(op: Operation) -> int:
    """One for each element that an op computes or folds, and two for each term of a product."""
    if isinstance(op, hlo.DotOp | hlo.ConvolutionOp):
        return 2 * count_of(op.result) * prod(op.reduction_shape)
    if isinstance(op, hlo.ReduceOp):
        return count_of(op.operands[0])
    parent = op.parent_op()
    is_in_reducer = parent is not None and not isinstance(parent, hlo.FusionOp)
    return count_of(op.result) if isinstance(op, hlo.ElementwiseOp) and not is_in_reducer else 0
