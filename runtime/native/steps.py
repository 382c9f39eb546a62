"""Runs a list of C calls that Python has planned. That is how MPI and LAPACK are called."""

from collections.abc import Callable, Sequence
from typing import Annotated, Any

from xhlo.runtime.abi import Context, Status
from xhlo.runtime.language.definitions import inlined, native, on_stack
from xhlo.runtime.language.layouts import Address, Int32, Items, Struct, items
from xhlo.runtime.language.unit import NativeUnit
from xhlo.runtime.native.externs import call_with_integers

WORDS = 15

ABSOLUTE, SCRATCH = -1, -2


class Word(Struct):
    """An argument: `value`, plus an address, plus `stride` for each earlier item of a batch.

    On our two architectures an int, a handle and a pointer all travel alike.
    """

    buffer: int
    """The position of the buffer whose address it is, or `SCRATCH`, or `ABSOLUTE` for none."""
    value: int
    stride: int


class Step(Struct):
    function: Callable[..., Int32]
    returns_code: bool
    """Whether the later steps are skipped unless this one gives 0."""
    words: Annotated[Items[Word], WORDS]
    """A function ignores those beyond its parameters."""


def step_of(function: Any, returns_code: bool, words: Sequence[Word]) -> Step:
    unused = [Word(ABSOLUTE)] * (WORDS - len(words))
    return Step(function, returns_code, items(Word, [*words, *unused]))


class Steps(Struct):
    count: int
    steps: Items[Step]
    refuse: object
    """A Python function that takes a number, and raises the error that it stands for."""


@inlined
def take_steps(plan: Steps, buffers: Items[int], scratch: Address, item: int) -> Int32:
    """Gives the first code that is not 0, if there is one."""
    w = on_stack(int, WORDS)
    for k in range(plan.count):
        step = plan.steps[k]
        for i in range(WORDS):
            word = step.words[i]
            w[i] = word.value + item * word.stride
            if word.buffer != ABSOLUTE:
                w[i] += scratch if word.buffer == SCRATCH else buffers[word.buffer]
        code = step.function(
            w[0], w[1], w[2], w[3], w[4], w[5], w[6], w[7],
            w[8], w[9], w[10], w[11], w[12], w[13], w[14],
        )  # fmt: skip
        if step.returns_code and code:
            return code
    return 0


@native
def run_steps(plan: Steps, buffers: Items[int], context: Context) -> Int32:
    """An `abi.ExternFunction`, for which any code but 0 is an error."""
    code = take_steps(plan, buffers, 0, 0)
    return call_with_integers(plan.refuse, "n", code, 0, 0) if code else Status.OK


STEPS = NativeUnit(run_steps)
