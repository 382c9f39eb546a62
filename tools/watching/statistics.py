"""Says what each pass did: which ops came and went, and what the pass itself counted."""

import sys
from collections import Counter
from collections.abc import Generator
from contextlib import contextmanager

from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from xhlo.dialects.ir.graph import all_ops
from xhlo.passes.statistics import tallying
from xhlo.tools.watching import Watcher


class Statistics(Watcher):
    @contextmanager
    def around(self, step: ModulePass, module: ModuleOp) -> Generator[None]:
        before = _census(module)
        with tallying() as tallies:
            yield
        after = _census(module)
        changes = ((after[name] - before[name], name) for name in sorted(before | after))
        lines = [
            f"{step.name}: {before.total()} -> {after.total()} ops",
            *(f"{change:+8} {name}" for change, name in changes if change),
            *(f"{count:8} x {event}" for event, count in tallies.most_common()),
        ]
        print(*lines, sep="\n", file=sys.stderr)


def _census(module: ModuleOp) -> Counter[str]:
    return Counter(op.name for op in all_ops(module))
