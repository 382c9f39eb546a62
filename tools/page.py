"""One HTML page that shows what the compiler did. It has no script, and loads nothing."""

from collections.abc import Mapping
from html import escape

from xdsl.dialects.builtin import ModuleOp

from xhlo.dialects import hlo, loop
from xhlo.dialects.hlo.program import host_ops
from xhlo.dialects.ir.op import SettingAttr
from xhlo.tools.drawing import draw_arena, draw_graph
from xhlo.tools.explanation import explain, where

_HEAD = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<style>
body { font: 15px system-ui, sans-serif; margin: 2em; color: #0f172a; background: white }
pre, figure { overflow: auto; max-height: 80vh; margin: 1em 0; border: 1px solid #e2e8f0 }
pre { padding: 1em; font-size: 13px }
summary { cursor: pointer; padding: 0.3em 0 }
path:hover { stroke: #dc2626 }
</style>"""


def html_page(title: str, stages: Mapping[str, ModuleOp]) -> str:
    fused, buffers = hlo.entry_of(stages["fused"]).body.block, hlo.entry_of(stages["buffers"])
    arena = buffers.attributes[loop.ARENA]
    assert isinstance(arena, SettingAttr)
    parts = [
        f"{_HEAD}\n<title>{escape(title)}</title>\n<h1>{escape(title)}</h1>",
        "<h2>Kernels</h2><p>Point at an edge to see why it was not fused.</p>",
        f"<figure>{draw_graph(fused)}</figure>",
    ]
    for op in host_ops(fused):
        if not isinstance(op, hlo.WhileOp | hlo.ConditionalOp):
            continue
        for k, region in enumerate(op.regions):
            role = ("Condition", "Body")[k] if isinstance(op, hlo.WhileOp) else f"Branch {k}"
            parts.append(f"<h3>{role} of {op.name} at {escape(where(op))}</h3>")
            parts.append(f"<figure>{draw_graph(region.block)}</figure>")
    parts += [
        _folded("What each kernel holds", explain(stages["fused"])),
        f"<h2>Buffers</h2><p>The arena has {arena.data:,} bytes.",
        "Time runs to the right, and offsets downwards.</p>",
        f"<figure>{draw_arena(buffers.body.block, arena.data)}</figure>" if arena.data else "",
        "<h2>Stages</h2>",
        *(_folded(name, str(module)) for name, module in stages.items()),
    ]
    return "\n".join(parts)


def _folded(summary: str, text: str) -> str:
    return f"<details><summary>{summary}</summary><pre>{escape(text)}</pre></details>"
