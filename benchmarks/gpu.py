#!/usr/bin/env python3
"""Everything that needs a GPU: the tests, the programs with known answers, and then timings.

    python gpu.py                         all three
    python gpu.py --cases DIR ...         with more folders of programs
    python gpu.py --networks DIR          with the networks that `networks.py DIR` dumped
    python gpu.py --only times softmax    the timings of some workloads

Each workload is timed beside XLA:GPU, which needs JAX with its CUDA plugin. Arguments and results
stay on the device. A share is the size of the arguments and results, over the time, over the
bandwidth of the driver's device-to-device copy. A speed-up over 1 means that we are faster.
"""

import argparse
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

ROOT = Path(__file__).parents[1]
STEPS = ("tests", "cases", "times")
TURNS, TURN_SECONDS = 5, 0.02


def passes(*command):
    # The tests use JAX only to print programs, and many processes would each take the GPU's memory.
    environment = os.environ | {"JAX_PLATFORMS": "cpu"}
    return not subprocess.run([sys.executable, *command], cwd=ROOT, env=environment).returncode


def seconds_each(call, count):
    """Calls are queued one after the other, and only the last is waited for."""
    import jax

    start = time.perf_counter()
    for _ in range(count):
        results = call()
    for result in jax.tree.leaves(results):
        result.block_until_ready()
    return (time.perf_counter() - start) / count


def median_seconds(*calls):
    """The calls take turns."""
    for call in calls:
        seconds_each(call, 5)
    counts = [max(round(TURN_SECONDS / seconds_each(call, 3)), 3) for call in calls]
    turns = [list(map(seconds_each, calls, counts)) for _ in range(TURNS)]
    return [statistics.median(times) for times in zip(*turns, strict=True)]


def error_of(ours, theirs):
    """The relative error in the 2-norm; integers must be equal."""
    import jax.numpy as jnp

    if (ours.shape, ours.dtype) != (theirs.shape, theirs.dtype):
        return jnp.inf
    if not jnp.issubdtype(theirs.dtype, jnp.inexact):
        return jnp.where(jnp.array_equal(ours, theirs), 0, jnp.inf)
    ours, theirs = (x.astype(jnp.float32).ravel() for x in (ours, theirs))
    return jnp.nan_to_num(jnp.linalg.norm(ours - theirs) / jnp.linalg.norm(theirs), nan=jnp.inf)


def compile_ours(lowered, arch=None):
    import xhlo

    return xhlo.compile(lowered.as_text("hlo"), "cuda", cache=False, gpu_arch=arch)


def measure(function, arguments, arch=None):
    """Our seconds, XLA's, the bytes of the arguments and results, and the largest difference."""
    import gpu_workloads
    import jax

    lowered = gpu_workloads.lowered(function, arguments)
    xla, ours = lowered.compile(), compile_ours(lowered, arch)
    # Each side gets arrays of its own kind, and so pays for no conversion.
    copies = jax.tree.leaves(compile_ours(jax.jit(lambda *all: all).lower(*arguments))(*arguments))
    results = jax.tree.leaves(xla(*arguments))
    pairs = zip(jax.tree.leaves(ours(*copies)), results, strict=True)
    error = max(float(jax.jit(error_of)(jax.numpy.from_dlpack(a), b)) for a, b in pairs)
    times = median_seconds(lambda: ours(*copies), lambda: xla(*arguments))
    return *times, sum(array.nbytes for array in [*arguments, *results]), error


def report(names, networks, arch):
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    import jax
    from gpu_workloads import suite_with

    suite = suite_with(networks)
    device = jax.devices("gpu")[0]
    # A module that returns its argument is one copy by the driver.
    seconds, _, size, _ = measure(lambda x: x, [jax.random.normal(jax.random.key(0), (1 << 28,))])
    bandwidth = size / seconds
    print(f"{device.device_kind}, JAX {jax.__version__}: a copy moves {bandwidth / 1e9:.0f} GB/s")
    print(f"{'':26}{'MiB':>6}{'ours ms':>9}{'XLA ms':>9}{'share':>7}{'XLA':>6}{'speed-up':>10}")
    groups, wrong = {}, []
    for name in names or suite:
        workload = suite[name]
        try:
            ours, xla, size, error = measure(*workload.build(), arch)
        except Exception as failure:
            print(f"{name:26}FAILED {failure!r}", flush=True)
            wrong.append(name)
            continue
        share, their_share = (size / seconds / bandwidth for seconds in (ours, xla))
        shares = f"{share:7.0%}{their_share:6.0%}" if workload.group == "memory" else " " * 13
        line = f"{name:26}{size >> 20:6}{ours * 1e3:9.3f}{xla * 1e3:9.3f}{shares}{xla / ours:10.2f}"
        if not error <= workload.tolerance:
            line += f"  WRONG: error {error:.2g}, allowed {workload.tolerance:g}"
            wrong.append(name)
        print(line, flush=True)
        groups.setdefault(workload.group, []).append((share, xla / ours))
    for group, rows in groups.items():
        share, speedup = map(statistics.geometric_mean, zip(*rows, strict=True))
        of_copy = f", {share:.0%} of a copy's bandwidth" * (group == "memory")
        print(f"{group}: {speedup:.2f} times as fast as XLA{of_copy} (geometric means)")
    return not wrong


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("names", nargs="*", help="workloads to time (default: all)")
    parser.add_argument("--only", choices=STEPS, action="append", help="a step to run")
    parser.add_argument("--cases", nargs="+", default=[], type=Path, metavar="DIR")
    parser.add_argument("--networks", type=Path, metavar="DIR")
    parser.add_argument("--gpu-arch", help="for the timings, such as sm_90a (default: the GPU's)")
    parser.add_argument("--share", default="0.99", help="of those cases, the share that must pass")
    options = parser.parse_args()

    from xhlo import Error
    from xhlo.runtime.cuda.driver import current_gpu

    try:
        current_gpu()
    except Error as error:
        sys.exit(str(error))
    runner = "tests/programs/run.py", "--platform", "cuda", "--cases"
    more = [str(folder.resolve()) for folder in options.cases]
    steps = {
        "tests": lambda: passes("-m", "pytest", "-q", "-n", "auto", "tests/nvptx", "tests/cuda"),
        "cases": lambda: (
            passes(*runner, "core", "reported")
            & (not more or passes(*runner, *more, "--share", options.share))
        ),
        "times": lambda: report(options.names, options.networks, options.gpu_arch),
    }
    failed = []
    for step in options.only or STEPS:
        start = time.perf_counter()
        failed += [] if steps[step]() else [step]
        print(f"the {step} took {time.perf_counter() - start:.0f} s", flush=True)
    sys.exit(f"failed: {', '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main()
