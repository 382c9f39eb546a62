"""The way back to XLA: rewrites a copy of a module until each op is one instruction of a format.

The printers `text` and `stablehlo` then only spell the ops. See docs/export.md.
"""

from xdsl.dialects.builtin import ModuleOp

from xhlo.dialects.hlo.program import drop_unreached
from xhlo.frontend.export import edges, order, placement, regions
from xhlo.frontend.export.rewrites import Format, Rewriter

__all__ = ["Format", "prepared"]


def prepared(module: ModuleOp, format: Format) -> ModuleOp:
    module = module.clone()
    drop_unreached(module)
    if format is Format.STABLEHLO:
        edges.flatten_entry(module)
    Rewriter(module, format).run()
    edges.restore_tokens_and_tuples(module)
    edges.restore_bounds(module)
    regions.close_regions(module, format is Format.HLO)
    placement.place_values(module, format is Format.HLO)
    order.obey_control_dependencies(module)
    return module
