"""Draws a fused graph and a plan of buffers as SVG. All text from the input is escaped."""

import textwrap
from collections import defaultdict
from dataclasses import dataclass
from html import escape

from xdsl.ir import Block, Operation, OpResult, SSAValue

from xhlo.analysis.anchors import kind_of
from xhlo.dialects import hlo, loop
from xhlo.dialects.ir.graph import inputs_of
from xhlo.dialects.types.arrays import bytes_of, describe
from xhlo.tools.explanation import contents_of, name_of, stages_of, unfused_edges, where

WIDTH, LINE, GAP, LETTERS = 230, 16, 36, 30
COLOURS = {
    "loop": "#dbeafe",
    "row": "#dcfce7",
    "reduce": "#fef9c3",
    "dot": "#fee2e2",
    "": "#f1f5f9",
}


@dataclass
class Box:
    title: str
    kind: str
    parts: list[list[str]]
    """Groups of lines, with a rule between each two."""
    tip: str = ""
    x: float = 0
    y: float = 0

    @property
    def height(self) -> int:
        return LINE + 10 + sum(LINE * len(part) + 6 for part in self.parts)

    def svg(self) -> str:
        colour, y = COLOURS.get(self.kind, "#f3e8ff"), LINE + 10
        shapes = [
            f'<rect width="{WIDTH}" height="{self.height}" rx="6" fill="{colour}" stroke="gray"/>',
            f'<text x="8" y="{LINE + 1}" font-weight="bold">{escape(self.title[:LETTERS])}</text>',
        ]
        for part in self.parts:
            shapes.append(f'<path d="M0 {y}h{WIDTH}" stroke="#94a3b8"/>')
            for line in part:
                y += LINE
                shapes.append(f'<text x="8" y="{y - 1}">{escape(line[:LETTERS])}</text>')
            y += 6
        tip = f"<title>{escape(self.tip or self.title)}</title>"
        return f'<g transform="translate({self.x:.0f} {self.y:.0f})">{tip}{"".join(shapes)}</g>'


def _svg(width: float, height: float, shapes: list[str]) -> str:
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width:.0f}" height="{height:.0f}" '
        'font-family="monospace" font-size="12"><rect width="100%" height="100%" fill="white"/>'
        f"{''.join(shapes)}</svg>"
    )


def _box_of(op: Operation) -> Box:
    results = [f"-> {describe(result)}" for result in op.results[:4]]
    if not isinstance(op, hlo.FusionOp):
        return Box(op.name, "", [results], where(op))
    stages = [textwrap.wrap(", ".join(contents_of(stage)), LETTERS) for stage in stages_of(op)]
    return Box(f"{kind_of(op)} kernel", kind_of(op), [*stages, results], where(op))


def draw_graph(block: Block) -> str:
    """Each op lies one layer below its latest input, and each input just above its first user."""
    ops = [op for op in block.ops if op.results]
    boxes: dict[Operation | SSAValue, Box] = {op: _box_of(op) for op in ops}
    layers: dict[Operation | SSAValue, int] = {}
    edges: list[tuple[Operation | SSAValue, Operation, str]] = []
    for op in ops:
        sources = {
            v: v.op if isinstance(v, OpResult) and v.op in boxes else v for v in inputs_of(op)
        }
        layers[op] = max((layers.get(source, 0) for source in sources.values()), default=0) + 1
        reasons: dict[SSAValue, str] = dict(unfused_edges(op))
        for value, source in sources.items():
            if source not in boxes:
                boxes[source] = Box(name_of(value), "", [[describe(value)]])
            layers[source] = min(layers.get(source, layers[op] - 1), layers[op] - 1)
            edges.append((source, op, reasons.get(value, name_of(value))))

    rows: dict[int, list[Box]] = defaultdict(list)
    for node, layer in layers.items():
        rows[layer].append(boxes[node])
    width, y = max(map(len, rows.values()), default=1) * (WIDTH + GAP) + GAP, GAP / 2
    for _, row in sorted(rows.items()):
        left = (width + GAP - len(row) * (WIDTH + GAP)) / 2
        for k, box in enumerate(row):
            box.x, box.y = left + k * (WIDTH + GAP), y
        y += max(box.height for box in row) + GAP

    shapes: list[str] = []
    for source, op, why in edges:
        a, b = boxes[source], boxes[op]
        x0, y0, x1, y1 = a.x + WIDTH / 2, a.y + a.height, b.x + WIDTH / 2, b.y
        # An edge that skips layers bows out, so as not to hide behind what lies between.
        would_hide = layers[op] - layers[source] > 1 and abs(x1 - x0) < WIDTH
        bow = 0.8 * WIDTH if would_hide else 0.0
        path = f"M{x0} {y0}C{x0 + bow} {y0 + GAP} {x1 + bow} {y1 - GAP} {x1} {y1}"
        style = 'fill="none" stroke="#64748b" stroke-width="2"'
        shapes.append(f'<path d="{path}" {style}><title>{escape(why)}</title></path>')
    return _svg(width, y - GAP / 2, shapes + [box.svg() for box in boxes.values()])


def draw_arena(block: Block, arena_bytes: int) -> str:
    """Launches run from left to right, and offsets from top to bottom."""
    steps = [
        op for op in block.walk() if isinstance(op, loop.LaunchOp | loop.CopyOp | loop.ExternOp)
    ]
    positions: dict[Operation, int] = {op: k for k, op in enumerate(steps)}
    width, height = 900, 320
    across, down = width / max(len(steps), 1), height / max(arena_bytes, 1)
    shapes = [f'<rect width="{width}" height="{height}" fill="none" stroke="#64748b"/>']
    for op in block.walk():
        if isinstance(op, loop.AllocOp) and op.space == "arena" and (life := _life(op, positions)):
            size = bytes_of(op.result)
            tip = f"{name_of(op.result)} {describe(op.result)}: {size:,} bytes at {op.offset:,}"
            shapes.append(
                f'<rect x="{life.start * across:.1f}" y="{op.offset * down:.1f}" '
                f'width="{len(life) * across:.1f}" height="{max(size * down, 1):.1f}" '
                f'fill="{COLOURS["loop"]}" stroke="#2563eb"><title>{escape(tip)}</title></rect>'
            )
    return _svg(width, height, shapes)


def _life(alloc: loop.AllocOp, positions: dict[Operation, int]) -> range:
    """The steps from a buffer's first use to its last. A use in a loop lasts the whole loop."""
    assert alloc.parent is not None
    users = [alloc.parent.find_ancestor_op_in_block(use.operation) for use in alloc.result.uses]
    steps = [positions[op] for user in users if user for op in user.walk() if op in positions]
    return range(min(steps), max(steps) + 1) if steps else range(0)
