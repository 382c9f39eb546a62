"""What kernels would cost on a GPU, as far as the simulator can count it."""

from collections.abc import Generator
from contextlib import contextmanager
from contextvars import ContextVar

from xhlo.runtime.cuda.simulator.core.counts import Counts

_COUNTS: ContextVar[dict[str, Counts] | None] = ContextVar("counts", default=None)


@contextmanager
def counting() -> Generator[dict[str, Counts]]:
    """Gives the counts of each kernel that this thread launches meanwhile, by its name.

    with counting() as counts:
        run(x)  # any function of the platform cuda-sim
    assert not any(own.bank_conflicts for own in counts.values())
    """
    counts: dict[str, Counts] = {}
    token = _COUNTS.set(counts)
    try:
        yield counts
    finally:
        _COUNTS.reset(token)


def counts_of(kernel: str) -> Counts | None:
    """Those that a launch is to add to, if any."""
    return None if (counts := _COUNTS.get()) is None else counts.setdefault(kernel, Counts())
