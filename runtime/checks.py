"""StableHLO's checks: custom calls that compare a computed array with an expected one.

NumPy does the comparing, so that a fault of the compiler cannot also spoil the judge.
"""

import json
from collections.abc import Callable
from dataclasses import asdict, dataclass
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from xhlo.dialects.types.elements import BY_DTYPE, Kind
from xhlo.errors import ExecutionError, InvalidProgramError, Place

_SHOWN = 5
"""How many wrong elements a message lists."""

_FARTHEST = np.uint64(2**64 - 1)


@dataclass(frozen=True)
class Check:
    """What a check allows, and where it was written. As JSON, it is the config of its call.

    With neither a `tolerance` nor a range of `ulps`, elements must be equal, which no NaN is.
    """

    tolerance: float | None = None
    ulps: tuple[int, int] | None = None
    place: Place | None = None

    @property
    def config(self) -> str:
        return json.dumps({name: x for name, x in asdict(self).items() if x is not None})

    @staticmethod
    def of(config: str) -> "Check":
        def place(file: str, line: int, column: int, instruction: str) -> Place:
            return Place(str(file), int(line), int(column), str(instruction))

        readers: dict[str, Callable[[Any], Any]] = {
            "tolerance": float,
            "ulps": lambda pair: (int(pair[0]), int(pair[1])),
            "place": lambda fields: place(**fields),
        }
        try:
            return Check(**{name: readers[name](x) for name, x in json.loads(config).items()})
        except (ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError):
            raise InvalidProgramError(f"{config[:80]} is not the config of a check") from None

    def faults(self, actual: NDArray[Any], expected: NDArray[Any]) -> NDArray[np.bool]:
        """Which elements fail."""
        if self.ulps is not None:
            (least, most), distances = self.ulps, _of_parts(_ulps_apart, actual, expected)
            return (distances < least) | (distances > most)
        if self.tolerance is not None:
            return ~(_of_parts(_apart, actual, expected) <= self.tolerance)
        return actual != expected

    def __call__(self, actual: NDArray[Any], expected: NDArray[Any]) -> None:
        if not (count := np.count_nonzero(faults := self.faults(actual, expected))):
            return
        lines = [f"{count} of {actual.size} elements are not {self._demand}"]
        for at in np.argwhere(faults)[:_SHOWN].tolist():
            lines.append(f"  at {at}: {actual[*at]!s}, expected {expected[*at]!s}")
        raise ExecutionError("\n".join(lines), self.place)

    @property
    def _demand(self) -> str:
        if self.ulps is not None:
            return f"{self.ulps[0]} to {self.ulps[1]} ulp from the expected ones"
        if self.tolerance is not None:
            return f"within {self.tolerance:g} of the expected ones"
        return "the expected ones"


TARGETS: dict[str, Check] = {
    "check.expect_eq": Check(),
    "check.expect_almost_eq": Check(tolerance=1e-3),
    "check.expect_close": Check(ulps=(0, 3)),
}
"""The custom calls, with what `stablehlo-translate` allows for each if it has no config."""


def bind(target: str, config: str) -> Check:
    return Check.of(config) if config else TARGETS[target]


def refuse_size(config: str, *sizes: NDArray[Any]) -> NoReturn:
    """Carries out `hlo.SIZE_ERROR`."""
    try:
        message, file, line, column, instruction = json.loads(config)
        place = Place(str(file), int(line), int(column), str(instruction))
        raise ExecutionError(message.replace("{}", str(sizes[0])), place)
    except (ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError):
        raise InvalidProgramError(f"{config[:80]} does not describe a wrong size") from None


def _of_parts(
    distance: Callable[[NDArray[Any], NDArray[Any]], NDArray[Any]], x: NDArray[Any], y: NDArray[Any]
) -> NDArray[Any]:
    """Complex numbers are as far apart as their farther parts."""
    if BY_DTYPE[x.dtype].kind is Kind.COMPLEX:
        return np.maximum(*(distance(part(x), part(y)) for part in (np.real, np.imag)))
    return distance(x, y)


def _is_same(x: NDArray[Any], y: NDArray[Any]) -> NDArray[np.bool]:
    return (x == y) | (np.isnan(x) & np.isnan(y))


def _apart(x: NDArray[Any], y: NDArray[Any]) -> NDArray[np.float64]:
    x, y = x.astype(np.float64), y.astype(np.float64)
    return np.where(_is_same(x, y), 0, abs(x - y))


def _ulps_apart(x: NDArray[Any], y: NDArray[Any]) -> NDArray[np.uint64]:
    """How many steps lead from one float to the other. None lead to an infinity or a NaN."""
    a, b = (np.asarray(abs(z)).view(f"u{z.itemsize}").astype(np.uint64) for z in (x, y))
    steps = np.where((x < 0) == (y < 0), np.maximum(a, b) - np.minimum(a, b), a + b)
    return np.where(_is_same(x, y), 0, np.where(np.isfinite(x) & np.isfinite(y), steps, _FARTHEST))
