"""Repeats the whole comparison with XLA, and writes the tables and the chart of the docs.

    uv run python benchmarks/report.py

It takes about six minutes. Run nothing else meanwhile.
"""

import argparse
import ctypes
import math
import re
import statistics
import timeit
from pathlib import Path

import hard_cases
import jax
import more_workloads
import numpy as np
import scoreboard
import workloads

import xhlo
from xhlo.driver.compiler import lower
from xhlo.driver.options import resolve_target
from xhlo.lowering.llvm.machine import Machine
from xhlo.runtime.capacity import thread_count
from xhlo.runtime.loader import Library
from xhlo.tools.profile import Profile

DOCS = Path(__file__).parents[1] / "docs"
TARGET = resolve_target(platform="cpu")
CHAINS = 12


def least_seconds(action):
    return min(timeit.repeat(action, number=1, repeat=20))


def bandwidth():
    """Bytes a second, read and written, of a negation of 16 MiB on all threads."""
    x = np.ones(1 << 22, np.float32)
    negate = xhlo.compile(f"x = f32[{x.size}] parameter(0)\ny = f32[{x.size}] negate(x)")
    return 2 * x.nbytes / least_seconds(lambda: negate(x))


def peak_flops():
    """Independent chains of f32 FMAs on one core, times the number of threads."""
    lanes, steps = TARGET.vector_bits // 32, 1_000_000
    vector, chains = f"<{lanes} x float>", range(CHAINS)
    lines = [
        "define void @spin(ptr %memory) {",
        "entry:",
        *(f"%first{k} = load volatile {vector}, ptr %memory, align 4" for k in chains),
        "br label %loop",
        "loop:",
        "%i = phi i32 [0, %entry], [%j, %loop]",
        *(f"%x{k} = phi {vector} [%first{k}, %entry], [%y{k}, %loop]" for k in chains),
        *(f"%p{k} = fmul contract {vector} %x{k}, %x{k}" for k in chains),
        *(f"%y{k} = fadd contract {vector} %p{k}, %x{k}" for k in chains),
        "%j = add i32 %i, 1",
        f"%more = icmp ult i32 %j, {steps}",
        "br i1 %more, label %loop, label %done",
        "done:",
        *(f"store volatile {vector} %y{k}, ptr %memory, align 4" for k in chains),
        "ret void }",
    ]
    machine, memory = Machine(TARGET), np.zeros(lanes, np.float32)
    library = Library([machine.object_code(machine.parse("\n".join(lines)))], ["spin"])
    call = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(library["spin"])
    flops = 2 * CHAINS * lanes * steps
    return flops * thread_count() / least_seconds(lambda: call(memory.ctypes.data))


def needs_of(workload):
    """Bytes of arguments and results, float operations of our code, and both sides' scratch."""
    function, arguments = workload.build(np.random.default_rng(0))
    lowered, profile = jax.jit(function, keep_unused=True).lower(*arguments), Profile()
    text = lowered.as_text("hlo")
    results = xhlo.compile(text, passes=profile.passes())(*arguments)
    return {
        "bytes": sum(array.nbytes for array in jax.tree.leaves((arguments, results))),
        "flops": profile.flops,
        "scratch": lower(xhlo.parse(text), TARGET).arena_bytes / 2**20,
        "xla_scratch": lowered.compile().memory_analysis().temp_size_in_bytes / 2**20,
    }


def measure(suite):
    options = argparse.Namespace(suite=suite.__file__, engine="xhlo", format="hlo", timeout=180)
    rows = {name: scoreboard.in_own_process(name, options) for name in suite.WORKLOADS}
    for name, workload in suite.WORKLOADS.items():
        if isinstance(rows[name], str) or not rows[name]["error"] <= workload.tolerance:
            raise SystemExit(f"{name} failed: {rows[name]}")
        rows[name] |= needs_of(workload) | {"group": workload.group}
    return rows


def table(rows, bytes_a_second, flops_a_second):
    lines = [
        "| workload | ms | XLA ms | speed-up | roofline ms "
        "| compile s | XLA s | scratch MiB | XLA MiB |",
        "| --- |" + " ---: |" * 8,
    ]
    for name, row in rows.items():
        roofline = 1e3 * max(row["bytes"] / bytes_a_second, row["flops"] / flops_a_second)
        cells = [row["ours_ms"], row["xla_ms"], row["speedup"], roofline]
        cells += [row[key] for key in ("our_compile_s", "xla_compile_s", "scratch", "xla_scratch")]
        lines.append(f"| `{name}` | {' | '.join(f'{cell:.2f}' for cell in cells)} |")

    def mean(group=None):
        chosen = (row for row in rows.values() if group in (None, row["group"]))
        return statistics.geometric_mean(row["speedup"] for row in chosen)

    groups = ", ".join(
        f"{g} {mean(g):.2f}" for g in dict.fromkeys(r["group"] for r in rows.values())
    )
    compiling = statistics.geometric_mean(
        r["our_compile_s"] / r["xla_compile_s"] for r in rows.values()
    )
    speed = f"Geometric mean: **{mean():.2f}** ({groups})."
    return "\n".join([speed, f"Compiling takes {compiling:.1f} times as long as XLA.", "", *lines])


def chart(rows):
    """A bar for each speed-up, on a logarithmic axis that starts at XLA's speed."""

    def x_of(speedup):
        return 270 + 85 * math.log2(speedup)

    ranked = sorted(rows.items(), key=lambda item: -item[1]["speedup"])
    height, shapes = 20 * len(rows) + 36, []
    for tick in (1, 2, 4, 8, 16, 32):
        label = "XLA" if tick == 1 else f"{tick}x"
        shapes.append(f'<path d="M{x_of(tick)} 22V{height - 6}" stroke="#cbd5e1"/>')
        shapes.append(f'<text x="{x_of(tick)}" y="16" text-anchor="middle">{label}</text>')
    for k, (name, row) in enumerate(ranked):
        y, (left, right) = 28 + 20 * k, sorted((x_of(1), x_of(row["speedup"])))
        colour = "#2563eb" if row["speedup"] >= 1 else "#dc2626"
        shapes += [
            f'<text x="190" y="{y + 11}" text-anchor="end">{name}</text>',
            f'<path d="M{left:.0f} {y + 7}H{right:.0f}" stroke="{colour}" stroke-width="14"/>',
            f'<text x="{right + 5:.0f}" y="{y + 11}">{row["speedup"]:.1f}</text>',
        ]
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="780" height="{height}" font-size="12" '
        'font-family="sans-serif"><rect width="100%" height="100%" fill="white"/>\n'
        + "\n".join(shapes)
        + "\n</svg>\n"
    )


def write_tables(tables):
    """Prints each, and puts it between its markers in the manual and the README."""
    for path in DOCS / "performance.md", DOCS.parent / "README.md":
        page = path.read_text()
        for marker, text in tables.items():
            between = rf"(?s)(?<=<!-- {marker} -->\n).*?(?=<!-- end -->)"
            page = re.sub(between, f"{text}\n", page, count=1)
        path.write_text(page)
    print(*tables.values(), sep="\n\n")


def main():
    limits = bandwidth(), peak_flops()
    suites = {"scoreboard": workloads, "more": more_workloads, "hard": hard_cases}
    rows = {marker: measure(suite) for marker, suite in suites.items()}
    sentence = f"The limits are {limits[0] / 1e9:.0f} GB/s and {limits[1] / 1e9:.0f} GFLOP/s."
    write_tables({"limits": sentence} | {marker: table(rows[marker], *limits) for marker in rows})
    (DOCS / "speedups.svg").write_text(chart(rows["scoreboard"]))


if __name__ == "__main__":
    main()
