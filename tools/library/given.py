"""What the flags `--bind` and `--shapes` give for a function's parameters, by name or position."""

import math
import re
from collections.abc import Iterator, Sequence
from difflib import get_close_matches
from pathlib import Path
from typing import Any, NamedTuple

from numpy.typing import NDArray
from xdsl.dialects.builtin import ModuleOp

from xhlo.dialects import hlo
from xhlo.errors import ArgumentError, Place
from xhlo.runtime.signature import Signature
from xhlo.tools import arrays
from xhlo.tools.library.names import argument_names, identifier, words


class Weight(NamedTuple):
    key: str
    array: NDArray[Any]
    place: Place


def read_weights(flags: Sequence[str]) -> Iterator[Weight]:
    """Each flag is `FILE` or `NAME=FILE`. The name goes before the keys of the file's arrays."""
    for flag in flags:
        name, _, file = ("", "", flag) if Path(flag).exists() else flag.partition("=")
        name, file = (name, file) if file else ("", name)
        for key, array in arrays.read_named(Path(file)):
            if not (name or key):
                raise ArgumentError(f"say which parameter it is: --bind=NAME={file}", Place(file))
            # `np.savez` calls the arrays of a list arr_0, arr_1 and so on.
            key = re.sub(r"^arr_(?=\d+$)", "", key)
            yield Weight(f"{name}/{key}" if name and key else name or key, array, Place(file))


class Parameters:
    """The flat parameters of a module's entry."""

    def __init__(self, module: ModuleOp) -> None:
        entry = hlo.entry_of(module)
        self.types = Signature.of(module).flat_parameters
        self.names, self.is_symbolic = argument_names(module), hlo.is_symbolic(module)
        self.bound: dict[int, NDArray[Any]] = {}
        self._by_words: dict[str, list[int]] = {}
        for k, name in enumerate(self.names):
            for spelling in {words(name), identifier(name, "argument")} - {""}:
                self._by_words.setdefault(spelling, []).append(k)
        is_flat = len(entry.args) == len(self.types)
        unread = (x.index for x in entry.args if is_flat and not x.first_use)
        self._dropped = [k for k in unread if not self.names[k]]
        """JAX forgets the names of the parameters that a function does not use."""

    def position(self, key: str) -> int | None:
        if re.fullmatch("[0-9]{1,9}", key):
            return int(key) if int(key) < len(self.types) else None
        found = self._by_words.get(words(key), [])
        found = [k for k in found if self.names[k] == key] or found
        if len(found) > 1:
            both = " and ".join(f"{k}, {self.names[k]!r}" for k in found[:2])
            raise ArgumentError(f"{key!r} fits the parameters {both}; give its position")
        return found[0] if found else None

    def bind(self, weight: Weight) -> bool:
        """Says whether there is such a parameter."""
        if (k := self.position(weight.key)) is None:
            return False
        if k in self.bound:
            raise ArgumentError(f"parameter {k} is bound twice, as {weight.key!r}", weight.place)
        name = f"parameter {k} ({weight.key!r} from {weight.place.file})"
        self.bound[k] = arrays.checked(weight.array, self.types[k], name)
        return True

    def bind_unused(self, weight: Weight) -> bool:
        """Binds the first parameter of the weight's type that has neither a use nor a name."""
        for k in self._dropped:
            type = self.types[k]
            array = arrays.retyped(weight.array, type)
            if k not in self.bound and (array.dtype, array.shape) == (type.dtype, type.shape):
                return self.bind(weight._replace(key=str(k)))
        return False

    def has_use_for(self, k: int, numbers: str) -> bool:
        """Whether an entry of `--shapes` may be a parameter's shape, or its value as a size."""
        type, given = self.types[k], numbers.split("x")
        is_size = (
            self.is_symbolic and type.dtype.kind in "iu" and math.prod(type.shape) == len(given)
        )
        return given == [*map(str, type.shape)] or -1 in type.shape or is_size

    def sizes(self, flags: Sequence[str]) -> dict[str, str]:
        """For each flag, its shapes with positions for names, and its part of C names."""
        found: dict[str, str] = {}
        of_bound = arrays.shapes_of(self.bound, self.types)
        for flag in flags or [""]:
            entries = [(self.position(key) if key else "", x) for key, x in _entries(flag)]
            own = [(k, numbers) for k, numbers in entries if k is not None]
            shapes = ",".join([*(f"{k}={x}".removeprefix("=") for k, x in own), of_bound])
            found[shapes] = words(*dict.fromkeys(numbers for _, numbers in own))
        return found


def _entries(shapes: str) -> list[tuple[str, str]]:
    parts = (entry.rpartition("=") for entry in shapes.replace(" ", "").split(",") if entry)
    return [(key, numbers) for key, _, numbers in parts]


def hand_out(weights: Sequence[Weight], shapes: Sequence[str], each: Sequence[Parameters]) -> None:
    """Binds each weight in every function that takes it. What none takes is a mistake."""
    unwanted = set(range(len(weights)))
    for one in each:
        left = [k for k, weight in enumerate(weights) if not one.bind(weight)]
        unwanted &= {k for k in left if weights[k].key.isdigit() or not one.bind_unused(weights[k])}
    for k in sorted(unwanted):
        raise _unknown(weights[k].key, each, weights[k].place)
    for key, numbers in (entry for flag in shapes for entry in _entries(flag) if entry[0]):
        if not (found := [(one, k) for one in each if (k := one.position(key)) is not None]):
            raise _unknown(key, each, None)
        if not any(one.has_use_for(k, numbers) for one, k in found):
            one, k = found[0]
            raise ArgumentError(f"parameter {key!r} is always {one.types[k]}, and not {numbers}")


def _unknown(key: str, each: Sequence[Parameters], place: Place | None) -> ArgumentError:
    names = {words(name): name for one in each for name in one.names if name}
    close = [f"; did you mean {names[x]!r}?" for x in get_close_matches(words(key), names, 1, 0.4)]
    advice = "".join(close) if names else ": the module names none, so give their positions"
    return ArgumentError(f"there is no parameter {key!r}{'' if key.isdigit() else advice}", place)
