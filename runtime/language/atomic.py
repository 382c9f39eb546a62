"""Integers that threads share, with the orderings of C11."""

from enum import StrEnum

from xhlo.runtime.language.definitions import instructions
from xhlo.runtime.language.layouts import Struct


class Atomic(Struct):
    value: int


class Ordering(StrEnum):
    RELAXED = "monotonic"
    ACQUIRE = "acquire"
    RELEASE = "release"
    SEQUENTIAL = "seq_cst"


@instructions("$result = load atomic i64, $atomic $order, align 8")
def load(atomic: Atomic, order: Ordering) -> int: ...


@instructions("store atomic $value, $atomic $order, align 8")
def store(atomic: Atomic, value: int, order: Ordering) -> None: ...


@instructions("$result = atomicrmw xchg $atomic, $value $order")
def exchange(atomic: Atomic, value: int, order: Ordering) -> int: ...


@instructions("$result = atomicrmw add $atomic, $value $order")
def fetch_add(atomic: Atomic, value: int, order: Ordering) -> int: ...


@instructions("$result = atomicrmw or $atomic, $value $order")
def fetch_or(atomic: Atomic, value: int, order: Ordering) -> int: ...


@instructions("""$result.pair = cmpxchg $atomic, $expected, $value $order monotonic
                 $result = extractvalue {i64, i1} $result.pair, 1""")
def compare_exchange(atomic: Atomic, expected: int, value: int, order: Ordering) -> bool: ...


@instructions("fence seq_cst")
def fence() -> None: ...
