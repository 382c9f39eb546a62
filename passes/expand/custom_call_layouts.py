"""Makes every custom call row-major."""

from collections.abc import Sequence

from xdsl.ir import SSAValue

from xhlo.dialects import hlo
from xhlo.dialects.hlo.builder import Builder, Tensor
from xhlo.dialects.hlo.layouts import from_memory, memory_shape, to_memory
from xhlo.dialects.ir.op import SettingAttr
from xhlo.dialects.types.arrays import Dims, element_of, rank_of, row_major, shape_of, tensor
from xhlo.passes.expand.rule import Expansion, Replacement


class ExpandCustomCallLayoutsPass(Expansion):
    """Puts transposes around a custom call, and drops its layouts.

    custom_call(x) with layouts {0,1}   becomes   transpose(custom_call(transpose(x)))
    """

    name = "hlo-expand-custom-call-layouts"
    kind = hlo.CustomCallOp

    def rule(self, call: hlo.CustomCallOp, *arguments: Tensor) -> Replacement:
        if not call.operand_layouts + call.result_layouts:
            return None
        given = _layouts(call.operands, call.operand_layouts)
        layouts = _layouts(call.results, call.result_layouts)
        types = [
            tensor(memory_shape(shape_of(x), layout), element_of(x))
            for x, layout in zip(call.results, layouts, strict=True)
        ]
        settings = call.settings | {"operand_layouts": (), "result_layouts": ()}
        operands = [x.value for x in map(to_memory, arguments, given)]
        plain = hlo.CustomCallOp.make(operands, types, **settings)
        plain.attributes = call.attributes | {
            hlo.LAYOUTS: SettingAttr((tuple(given), tuple(layouts)))
        }
        results = Builder.before(call).insert(plain)
        return list(map(from_memory, results, layouts))


def _layouts(values: Sequence[SSAValue], listed: Sequence[Dims]) -> list[Dims]:
    """One for each value. The list skips tokens, which by now look like any other vector."""
    choices = (layout for layout in listed if len(layout) > 1)
    usual = [row_major(rank_of(x)) for x in values]
    return [next(choices, layout) if len(layout) > 1 else layout for layout in usual]
