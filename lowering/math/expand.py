"""Replaces math functions with their formulas."""

from xdsl.context import Context
from xdsl.dialects import func, math
from xdsl.dialects.builtin import ModuleOp, UnitAttr
from xdsl.ir import Block, Operation, Region
from xdsl.passes import ModulePass

from xhlo.dialects import loop
from xhlo.dialects.ir.places import place_of
from xhlo.dialects.types.elements import F32, F64, Element
from xhlo.errors import InvalidProgramError
from xhlo.lowering.math.floats import fma
from xhlo.lowering.math.function import FUNCTIONS, AnyFunction
from xhlo.lowering.math.fused import exact_fma
from xhlo.lowering.math.relax import relax_before_formulas
from xhlo.lowering.math.rewriting import Rewriter
from xhlo.lowering.scalar.builder import ScalarBuilder
from xhlo.lowering.scalar.values import Scalars
from xhlo.machine.target import Target

_LOOSE_IN_LIBDEVICE = {
    F32: (math.Atan2Op, math.SinhOp, math.CoshOp, math.AsinhOp, math.AcoshOp, math.AtanhOp),
    F64: (math.AsinhOp, math.AcoshOp, math.AtanhOp),
}
"""The functions whose errors, as NVIDIA documents them or as a GPU showed, exceed our bounds."""


class _Expander:
    def __init__(self, module: ModuleOp) -> None:
        self.module, self.target = module, Target.of(module)
        self.defined = {op.sym_name.data for op in module.ops if isinstance(op, func.FuncOp)}

    def run(self) -> None:
        classes = {key for key in FUNCTIONS if not isinstance(key, str)}
        has_fma = self.target.has_fma or self.target.is_gpu
        if has_fma:
            classes.remove(math.FmaOp)
        rewriter = Rewriter(self.module)
        for op in rewriter.find(loop.MathOp, *classes):
            function, arguments = _function_of(op), rewriter.operands(op)
            if function is exact_fma and has_fma:
                rewriter.replace(op, [fma(*arguments)])
            elif function.shared:
                rewriter.replace(op, self.call(function, arguments))
            elif not self.leaves_to_libdevice(function, arguments[0].element):
                rewriter.replace(op, function.expand(arguments, self.target.fast_math))

    def leaves_to_libdevice(self, function: AnyFunction, element: Element) -> bool:
        is_there = function.op_class not in (None, *_LOOSE_IN_LIBDEVICE[element])
        has_faster = self.target.fast_math and function.fast_formula and element is F32
        return self.target.is_gpu and is_there and not has_faster

    def call(self, function: AnyFunction, arguments: Scalars) -> Scalars:
        x = arguments[0]
        symbol, types = f"xhlo.{function.name}.{x.element}", [x.value.type] * function.result_count
        if symbol not in self.defined:
            self.defined.add(symbol)
            block = Block(arg_types=[argument.value.type for argument in arguments])
            emit = ScalarBuilder(block)
            results = function.expand(emit.wrap(block.args, arguments), self.target.fast_math)
            emit.insert(func.ReturnOp(*(result.value for result in results)))
            definition = func.FuncOp(symbol, (block.arg_types, types), Region(block), "private")
            if function.rare:
                definition.attributes[loop.RARE] = UnitAttr()
            self.module.body.block.add_op(definition)
        call = x.builder.insert(func.CallOp(symbol, [a.value for a in arguments], types))
        return x.builder.wrap(call.results, [x] * function.result_count)


def _function_of(op: Operation) -> AnyFunction:
    key = op.function if isinstance(op, loop.MathOp) else type(op)
    if (function := FUNCTIONS.get(key)) is None:
        failure = f"there is no math function {key}"
    elif (len(op.operands), len(op.results)) != (function.operand_count, function.result_count):
        failure = f"{key} takes {function.operand_count} and gives {function.result_count} values"
    elif op.result_types[0] not in ((F64.type,) if function.in_double else (F32.type, F64.type)):
        failure = f"{op.name} must work on {'f64' if function.in_double else 'f32 or f64'}"
    else:
        return function
    raise InvalidProgramError(failure, place_of(op))


class ExpandMathPass(ModulePass):
    """Writes out each math function as arithmetic, or as a call of one shared copy.

    %y = math.rsqrt %x : f32   =>   %s = math.sqrt %x : f32
                                    %y = arith.divf %one, %s : f32
    """

    name = "loop-expand-math"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        relax_before_formulas(op)
        _Expander(op).run()
