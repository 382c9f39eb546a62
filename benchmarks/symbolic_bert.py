"""BERT, exported once with a symbolic batch and length, against a static export of each size.

python symbolic_bert.py [--layers 12] [--turns 15]

It needs the packages in `requirements.txt`, and the extra `bytecode`.
"""

import argparse
import statistics
import sys
import time

import jax
import numpy as np
from networks import flat, hub_model
from workloads import integers

import xhlo

SIZES = (1, 16), (1, 128), (2, 77), (4, 64), (8, 128)
TOLERANCE = 1e-3


def seconds(call, x):
    start = time.perf_counter()
    call(x)
    return time.perf_counter() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--layers", type=int, default=12)
    parser.add_argument("--turns", type=int, default=15, help="timed calls of each function")
    flags, rng = parser.parse_args(), np.random.default_rng(0)
    model, tree = hub_model(rng, "FlaxBertModel", {"num_hidden_layers": flags.layers}, np.float32)
    bert, (*weights, _) = flat(lambda p, x: model(x, params=p).last_hidden_state, tree, 0)
    bert = jax.jit(bert)

    def served(shape):
        tokens = jax.ShapeDtypeStruct(shape, np.int32)
        artifact = jax.export.export(bert)(*weights, tokens).serialize()
        return xhlo.compile(artifact, cache=False).bind(dict(enumerate(weights)))

    symbolic, agrees = served(jax.export.symbolic_shape("b, n", constraints=["n <= 512"])), True
    print("| tokens | error | first call | symbolic | static | ratio | same bits |")
    print("| --- | --- | --- | --- | --- | --- | --- |")
    for size in SIZES:
        x = integers(rng, 30000, *size)
        first, static = seconds(symbolic, x), served(size)
        ours, (theirs,) = symbolic(x), bert(*weights, x)
        error = float(np.abs(ours - theirs).max() / np.abs(theirs).max())
        same, agrees = np.array_equal(ours, static(x)), agrees and error < TOLERANCE
        turns = [(seconds(symbolic, x), seconds(static, x)) for _ in range(flags.turns)]
        one, other = map(statistics.median, zip(*turns, strict=True))
        print(
            f"| {size[0]} x {size[1]} | {error:.1e} | {first:.1f} s | {one * 1e3:.1f} ms "
            f"| {other * 1e3:.1f} ms | {one / other:.2f} | {'yes' if same else 'no'} |",
            flush=True,
        )
    sys.exit(not agrees)


if __name__ == "__main__":
    main()
