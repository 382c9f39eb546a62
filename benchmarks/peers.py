"""Times whole networks in xhlo, XLA, PyTorch and ONNX Runtime, and writes their table in the docs.

    pip install -e . -r benchmarks/requirements.txt && python benchmarks/peers.py

It takes about ten minutes. Run nothing else meanwhile.
"""

import multiprocessing
import os
import statistics
import tempfile
import time
from functools import partial

import jax
import networks
import numpy as np
import onnxruntime
import scoreboard
import torch
import transformers
from report import write_tables

import xhlo

SIDES = "xhlo", "with `bind`", "XLA", "PyTorch", "ONNX Runtime"


class FirstResult(torch.nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, x):
        return self.model(x)[0]


def torch_and_onnx(name, config, x):
    """The library's PyTorch model, with random weights of its own, and its export."""
    kind, x = getattr(transformers, name), torch.from_numpy(x)
    model = FirstResult(kind(kind.config_class(use_cache=False, **config))).eval()
    if x.ndim == 4:
        model, x = (each.to(memory_format=torch.channels_last) for each in (model, x))
    elif not x.is_floating_point():
        x = x.long()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = len(os.sched_getaffinity(0))
    with tempfile.TemporaryDirectory() as folder:
        torch.onnx.export(model, (x,), f"{folder}/m.onnx", input_names=["x"], verbose=False)
        session = onnxruntime.InferenceSession(f"{folder}/m.onnx", options)
    feed = {"x": x.contiguous().numpy()}
    return torch.inference_mode()(lambda: model(x)), lambda: session.run(None, feed)


def one_turn(call):
    time.sleep(0.3)  # lets the last side's worker threads stop spinning
    times = []
    while len(times) < 2 or sum(times) < 0.4:
        times.append(scoreboard.timed(call)[1])
    return min(times)


def measure(name):
    """Milliseconds for each side that runs it. Our results are checked against XLA's."""
    workload = networks.WORKLOADS[name]
    function, arguments = workload.build(np.random.default_rng(0))
    lowered = jax.jit(function, keep_unused=True).lower(*arguments)
    ours, xla, placed = (
        xhlo.compile(lowered.as_text()),
        lowered.compile(),
        jax.device_put(arguments),
    )
    sides = {"xhlo": partial(ours, *arguments), "XLA": lambda: jax.block_until_ready(xla(*placed))}
    if name in networks.PEERS:
        *weights, x = arguments
        sides["with `bind`"] = partial(ours.bind(dict(enumerate(weights))), x)
        sides["PyTorch"], sides["ONNX Runtime"] = torch_and_onnx(*networks.PEERS[name], x)
    for side in sides.keys() & SIDES[:2]:
        if not (error := scoreboard.error_of(sides[side](), sides["XLA"]())) <= workload.tolerance:
            raise ValueError(f"{name} has an error of {error}")
    turns = [{side: one_turn(call) for side, call in sides.items()} for _ in range(3)]
    return {side: 1e3 * statistics.median(turn[side] for turn in turns) for side in sides}


def line(name, times):
    cells = [f"{times[side]:.0f}" if side in times else "" for side in SIDES]
    cells.append(f"{times['XLA'] / times['xhlo']:.2f}")
    peers = [times[side] for side in SIDES[3:] if side in times]
    cells.append(f"{min(peers) / times[SIDES[1]]:.2f}" if peers else "")
    return f"| `{name}` | {' | '.join(cells)} |"


def main():
    os.environ.update(scoreboard.KEEP_PAGES)
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        rows = pool.map(measure, networks.WORKLOADS, chunksize=1)
    heads = "network", *SIDES, "over XLA", "over the faster peer"
    lines = [f"| {' | '.join(heads)} |", "| --- |" + " ---: |" * (len(heads) - 1)]
    write_tables({"networks": "\n".join([*lines, *map(line, networks.WORKLOADS, rows)])})


if __name__ == "__main__":
    main()
