"""How near products come to the machine's limits. It writes their tables in the docs.

    uv run python benchmarks/peaks.py

In both, the weights are far larger than the caches, as in a real model.
"""

import hard_cases
import jax
import numpy as np
from report import least_seconds, peak_flops, write_tables
from workloads import normal

import xhlo

ROWS, WIDTH, HIDDEN, LAYERS = (16, 32, 64, 128, 256, 1024), 768, 3072, 4


def compiled(function, *arguments):
    return xhlo.compile(jax.jit(function).lower(*arguments).as_text())


def layers(x, *weights):
    for w in weights:
        x = x @ w
    return x


def matmuls(rng):
    shapes = [(WIDTH, HIDDEN), (HIDDEN, WIDTH)] * LAYERS
    weights = [normal(rng, *shape, scale=shape[0] ** -0.5) for shape in shapes]
    peak, count = peak_flops(), sum(w.size for w in weights)

    def shares(rows):
        run = compiled(layers, x := normal(rng, rows, WIDTH), *weights)
        bound = run.bind(dict(enumerate(weights, 1)))
        calls = lambda: bound(x), lambda: run(x, *weights)
        return [f"{2 * rows * count / least_seconds(call) / peak:.0%}" for call in calls]

    packed, plain = zip(*map(shares, ROWS), strict=True)
    lines = [["rows", *map(str, ROWS)], ["---", *["---:"] * len(ROWS)]]
    return table([*lines, ["with `bind`", *packed], ["without", *plain]])


def decoding(rng):
    x = normal(rng, 1 << 26)
    total = compiled(lambda x: x.sum(), x)
    bandwidth = x.nbytes / least_seconds(lambda: total(x))

    def line(name):
        function, arguments = hard_cases.WORKLOADS[name].build(rng)
        run = compiled(function, *arguments)
        seconds = least_seconds(lambda: run(*arguments))
        rate = sum(array.nbytes for array in arguments) / seconds
        return [f"`{name}`", f"{rate / 1e9:.0f}", f"{rate / bandwidth:.0%}"]

    names = (name for name, each in hard_cases.WORKLOADS.items() if each.group == "decode")
    return table([["step", "GB/s", "of a plain sum"], ["---", "---:", "---:"], *map(line, names)])


def table(lines):
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


if __name__ == "__main__":
    rng = np.random.default_rng(0)
    write_tables({"matmuls": matmuls(rng), "decoding": decoding(rng)})
