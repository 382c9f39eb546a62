"""Checks many random programs, each in one configuration chosen at random.

python tests/differential/hunt.py 0 2000      seeds 0 to 1999
python tests/differential/hunt.py 731 --show  one seed, with its program and traceback
mpiexec -n 2 python tests/differential/hunt.py 0 500 --ranks 2
"""

import argparse
import os
import signal
import sys
import traceback
from importlib import import_module
from pathlib import Path
from random import Random

sys.path[0] = str(Path(__file__).parents[1])

from differential.configurations import CONFIGURATIONS, check, check_on_ranks
from differential.generator import generate

SECONDS_EACH = 120


def case(seed, options):
    rng = Random(seed)
    module = generate(rng, rng.choice(options.largest), options.ranks)
    return module, rng.choice(options.only if options.ranks == 1 else ["cpu", "cpu", "cuda-sim"])


def run(module, configuration, seed, options):
    if options.ranks == 1:
        return check(module, configuration, seed)
    check_on_ranks(module, configuration, seed, import_module("mpi4py.MPI").COMM_WORLD)


def work(seeds, options, report):
    """Writes each seed as it starts, so that the parent can name the one that crashed."""
    for seed in seeds:
        print(seed, file=report, flush=True)
        signal.alarm(SECONDS_EACH)
        configuration = "generator"
        try:
            module, configuration = case(seed, options)
            run(module, configuration, seed, options)
        except Exception as error:
            frame = traceback.extract_tb(error.__traceback__)[-1]
            where = f"{Path(frame.filename).name}:{frame.lineno}"
            print(f"{seed} [{configuration}] {where} {error!r:.200}", flush=True)
            print("failed", file=report, flush=True)
        if (seed + 1) % 500 == 0:
            print(f"up to seed {seed}", flush=True)


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("first", type=int)
    parser.add_argument("stop", type=int, nargs="?")
    parser.add_argument("--show", action="store_true")
    parser.add_argument("--only", nargs="+", choices=CONFIGURATIONS, default=list(CONFIGURATIONS))
    sizes = [60, 600, 6000, 6000, 100_000]
    parser.add_argument("--largest", nargs="+", type=int, default=sizes, help="elements an array")
    parser.add_argument("--ranks", type=int, default=1, help="as many as mpiexec started")
    options = parser.parse_args()
    if options.show:
        module, configuration = case(options.first, options)
        print(module, flush=True)
        return run(module, configuration, options.first, options)

    seed, stop, failures = options.first, options.stop or options.first + 1, 0
    while seed < stop:
        reader, writer = os.pipe()
        if not os.fork():
            work(range(seed, stop), options, os.fdopen(writer, "w"))
            sys.exit()
        os.close(writer)
        with os.fdopen(reader) as report:
            lines = report.read().split()
        failures += lines.count("failed")
        seed = max(int(line) for line in lines if line.isdigit()) + 1
        if status := os.wait()[1]:
            failures += 1
            print(f"{seed - 1} ended with {signal.Signals(status & 0x7F).name}", flush=True)
    print(f"{stop - options.first} programs, {failures} failed")
    sys.exit(failures > 0)


if __name__ == "__main__":
    main()
