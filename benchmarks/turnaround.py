"""The waits between an edit and its result: starting up, one op, and a network with one new layer.

python turnaround.py

It needs the packages in `requirements.txt`.
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from transformers import BertConfig
from transformers.models.bert.modeling_flax_bert import FlaxBertEmbeddings, FlaxBertLayer

import xhlo

SOFTMAX = Path(__file__).parent.parent / "examples" / "softmax.hlo"

NEW_PROCESS = """if True:
    import sys, time, xhlo
    from xhlo.driver.units import UnitCompiler

    xhlo.compile("func.func @main(%x: tensor<f32>) -> tensor<f32> { return %x : tensor<f32> }")
    text, lowered, lower = sys.stdin.read(), [], UnitCompiler._lower
    UnitCompiler._lower = lambda *arguments: lowered.append(1) or lower(*arguments)
    start = time.perf_counter()
    xhlo.compile(text)
    print(time.perf_counter() - start, len(lowered))
"""


def seconds(action, *arguments, **options):
    start = time.perf_counter()
    action(*arguments, **options)
    return time.perf_counter() - start


def report(name, ours, theirs, other):
    ours, theirs = statistics.median(ours), statistics.median(theirs)
    print(f"{name:44}{ours * 1e3:8.1f} ms{theirs * 1e3:8.1f} ms{ours / theirs:6.2f} of {other}")


def start_up(folder):
    """Python's own bytecode is cached, as it is after an installation."""
    env = os.environ | {"PYTHONPYCACHEPREFIX": folder, "PYTHONDONTWRITEBYTECODE": ""}
    python, hlo_opt = [sys.executable, "-c"], [Path(sys.executable).with_name("hlo-opt"), SOFTMAX]
    first = f"import xhlo, pathlib; xhlo.compile(pathlib.Path({str(SOFTMAX)!r})"
    commands = {
        "base": [*python, "import xdsl.parser, numpy"],
        "import xhlo": [*python, "import xhlo"],
        "hlo-opt on a softmax": hlo_opt,
        "hlo-opt --passes=hlo-simplify": [*hlo_opt, "--passes=hlo-simplify"],
        "a process that compiles a softmax": [*python, f"{first}, cache=False)"],
        "the same, from the cache": [*python, f"{first})"],
    }
    options = {"env": env, "check": True, "stdout": subprocess.DEVNULL}
    turns = [[seconds(subprocess.run, c, **options) for c in commands.values()] for _ in range(8)]
    base, *others = zip(*turns[1:], strict=True)
    for name, times in zip(list(commands)[1:], others, strict=True):
        report(name, times, base, "importing xDSL and NumPy")


def one_op():
    """Each program has a shape of its own, so that nothing comes from a cache."""
    ops = jnp.negative, jnp.exp, jnp.transpose, jnp.sum, lambda x: x + x, lambda x: x[1:]
    ours, theirs = [], []
    for k in range(60):
        lowered = jax.jit(ops[k % len(ops)]).lower(np.zeros((k + 3, 100), np.float32))
        ours.append(seconds(xhlo.compile, lowered.as_text()))
        theirs.append(seconds(lowered.compile))
    report("one op, in a warm process", ours, theirs, "XLA")


class Bert(nn.Module):
    """BERT-base, with the width of its last feed-forward layer left open."""

    last_width: int

    @nn.compact
    def __call__(self, tokens):
        positions, mask = jnp.arange(tokens.shape[1])[None], jnp.ones_like(tokens)
        x = FlaxBertEmbeddings(BertConfig())(tokens, jnp.zeros_like(tokens), positions, mask)
        for width in [3072] * 11 + [self.last_width]:
            (x,) = FlaxBertLayer(BertConfig(intermediate_size=width))(x, mask, None)
        return x


def edited_network():
    """xhlo has a new process for each compile, and so only the disk to draw on."""
    ours, theirs, tokens = [], [], np.zeros((1, 128), np.int32)
    for width in 3072, 2048, 2560, 3584, 4096, 1536:
        parameters = jax.eval_shape((model := Bert(width)).init, jax.random.key(0), tokens)
        lowered = jax.jit(model.apply).lower(parameters, tokens)
        words = [sys.executable, "-c", NEW_PROCESS]
        ours.append(subprocess.check_output(words, input=lowered.as_text(), text=True).split())
        theirs.append(seconds(lowered.compile))
    times, kernels = [float(each) for each, _ in ours], [int(count) for _, count in ours]
    report(f"BERT-base, cold: {kernels[0]} fusions", times[:1], theirs[:1], "XLA")
    report(f"with one new width: {max(kernels[1:])} fusions", times[1:], theirs[1:], "XLA")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.environ["XHLO_CACHE_DIR"] = f"{folder}/cache"
        start_up(folder)
        one_op()
        edited_network()
