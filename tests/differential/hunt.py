"""Checks many random programs, each in one configuration chosen at random.

python tests/differential/hunt.py 0 2000        seeds 0 to 1999, against the interpreter
python tests/differential/hunt.py 0 2000 --xla  against the interpreter and XLA:CPU
python tests/differential/hunt.py 731 --show    one seed, with its program and traceback
python tests/differential/hunt.py 731 --reduce  one seed, as a small program that fails alike
python tests/differential/hunt.py 0 2000 --kind bounded    or quantized
mpiexec -n 2 python tests/differential/hunt.py 0 500 --ranks 2
"""

import argparse
import os
import signal
import sys
from collections import Counter
from functools import partial
from importlib import import_module
from pathlib import Path
from random import Random

sys.path[0] = str(Path(__file__).parents[1])

from differential.configurations import (
    CONFIGURATIONS,
    TAKING_TRUE_SIZES,
    check,
    check_bounded,
    check_on_ranks,
    check_quantized,
    gaps_of,
    gaps_of_xla,
)
from differential.xla import RefusedError, Xla

import xhlo
from xhlo.tools.checking.failures import Fault
from xhlo.tools.checking.worker import Worker
from xhlo.tools.generator import generate
from xhlo.tools.generator.gaps import Gap
from xhlo.tools.progress import announce
from xhlo.tools.reduction.judges import Verdict, failing_alike, verdict_of
from xhlo.tools.reduction.search import Reducer

SECONDS_EACH = 180

KINDS = {"bounded": check_bounded, "quantized": check_quantized}


def case(seed, options):
    rng = Random(seed)
    configuration = rng.choice(options.only if options.ranks == 1 else ["cpu", "cpu", "cuda-sim"])
    gaps = gaps_of_xla() - {Gap[name] for name in options.allow} if options.xla else set()
    largest = rng.choice(options.largest)
    return generate(rng, largest, options.ranks, gaps | gaps_of(configuration)), configuration


def run(module, configuration, seed, options):
    if options.ranks == 1:
        return check(module, configuration, seed, options.xla)
    check_on_ranks(module, configuration, seed, import_module("mpi4py.MPI").COMM_WORLD)


def outcome(seed, options):
    configuration = "generator"
    try:
        if options.kind:
            rng = Random(seed)
            configuration = rng.choice([name for name in options.only if name in TAKING_TRUE_SIZES])
            KINDS[options.kind](rng, configuration, rng.choice(options.largest))
        else:
            module, configuration = case(seed, options)
            run(module, configuration, seed, options)
    except RefusedError as error:
        print(f"{seed} refused by XLA: {error!r:.200}", flush=True)
        return "refused"
    except Exception as error:
        print(f"{seed} [{configuration}] {Fault.of(error).text!r:.250}", flush=True)
        return "failed"
    return "agreed"


def reduced(seed, options):
    """The search of `hlo-reduce`, with this seed's configuration as its test."""
    module, configuration = case(seed, options)

    def verdict(text):
        try:
            run(xhlo.parse(text), configuration, seed, options)
        except Exception as error:
            return Verdict(*Fault.of(error))
        return Verdict("", "it agrees")

    with Worker(verdict) as worker:
        _, fails = failing_alike(partial(verdict_of, worker), str(module), f"seed {seed}")
        text = Reducer(str(module), fails, report=announce).run()
        return f"// [{configuration}] {verdict_of(worker, text, None).message!r}\n{text}"


def outcomes(seeds, options):
    """Checks seeds in a child process, up to the first on which that crashes or hangs."""
    reader, writer = os.pipe()
    if not os.fork():
        for seed in seeds:
            signal.alarm(SECONDS_EACH)
            os.write(writer, f"{outcome(seed, options)}\n".encode())
            if (seed + 1) % 500 == 0:
                print(f"up to seed {seed}", flush=True)
        sys.exit()
    os.close(writer)
    with os.fdopen(reader) as report:
        found = report.read().split()
    if status := os.waitstatus_to_exitcode(os.wait()[1]):
        print(f"{seeds.start + len(found)} ended with status {status}", flush=True)
        found.append("failed")
    return found


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("first", type=int)
    parser.add_argument("stop", type=int, nargs="?")
    parser.add_argument("--show", action="store_true")
    parser.add_argument("--reduce", action="store_true")
    parser.add_argument("--only", nargs="+", choices=CONFIGURATIONS, default=list(CONFIGURATIONS))
    parser.add_argument("--kind", choices=KINDS, help="programs that have such types")
    sizes = [60, 600, 6000, 6000, 100_000]
    parser.add_argument("--largest", nargs="+", type=int, default=sizes, help="elements an array")
    parser.add_argument("--ranks", type=int, default=1, help="as many as mpiexec started")
    parser.add_argument("--xla", action="store_const", const=Xla(), help="compare with XLA too")
    parser.add_argument(
        "--allow", nargs="+", choices=Gap.__members__, default=[], help="gaps not to leave out"
    )
    options = parser.parse_args()
    if options.kind and (options.reduce or options.show or options.xla or options.ranks > 1):
        parser.error("--kind takes none of --reduce, --show, --xla and --ranks")
    if options.reduce:
        if options.ranks > 1:
            parser.error("--reduce takes one rank")
        return print(reduced(options.first, options))
    if options.show:
        module, configuration = case(options.first, options)
        print(module, flush=True)
        return run(module, configuration, options.first, options)

    seeds, found = range(options.first, options.stop or options.first + 1), []
    while len(found) < len(seeds):
        found += outcomes(seeds[len(found) :], options)
    count = Counter(found)
    refused = f"{count['refused']} refused by XLA, " if options.xla else ""
    print(f"{len(seeds)} programs: {count['agreed']} agreed, {refused}{count['failed']} failed")
    sys.exit(count["failed"] > 0)


if __name__ == "__main__":
    main()
