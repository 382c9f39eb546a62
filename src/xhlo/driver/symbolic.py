"""A function with symbolic shapes, which is compiled anew for each size that it is called with."""

import threading
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import count
from typing import Any, NoReturn
from weakref import WeakValueDictionary

from numpy.typing import NDArray
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Attribute

from xhlo.dialects import hlo
from xhlo.dialects.hlo.base import tuple_type
from xhlo.dialects.ir.search import ops_in
from xhlo.dialects.types.arrays import bytes_of, tensor
from xhlo.dialects.types.elements import BY_DTYPE, BY_NAME
from xhlo.driver.options import INTERPRETER
from xhlo.driver.reading import quoting
from xhlo.driver.stages import collector_paused
from xhlo.errors import ArgumentError, InvalidProgramError
from xhlo.frontend.stablehlo.symbolic.refine import refine
from xhlo.runtime.abi import Array, Arrays
from xhlo.runtime.capacity import memory_bytes
from xhlo.runtime.forks import freed_by_forks
from xhlo.runtime.function import CompiledFunction
from xhlo.runtime.signature import Signature, as_array, leaves, nested, settled, spell

MOST_KEPT = 64
"""Sizes for which one function keeps its code. Fewer are kept if they hold large weights."""

_SEED_STEP = 0x9E3779B97F4A7C15
"""Each size has a stream of `rng` that starts anew, so with one seed all would draw alike."""


@dataclass
class _Kept:
    function: CompiledFunction
    last_use: int


_OWN_FEEDS = "each size has its own feeds: take those of specialize(*arguments)"


class SymbolicFunction(CompiledFunction):
    """Its key to the code is the arguments' shapes, and the values of those that decide sizes.

    `compile` takes a static module and a `seed`. `bound` holds the arguments that `bind` took, by
    their positions in the module.
    """

    def __init__(
        self,
        module: ModuleOp,
        compile: Callable[..., CompiledFunction],
        seed: int,
        platform: str,
        source: tuple[str, str],
        bound: Mapping[int, Any],
    ) -> None:
        whole = Signature.of(module)
        super().__init__(whole.without(bound))
        self._module, self._compile, self._platform = module, compile, platform
        self._source, self._bound, self._seed = source, bound, seed
        self._seeds = count(seed, _SEED_STEP)
        self._free = [k for k in range(len(whole.parameters)) if k not in bound]
        trees = enumerate(self.signature.parameters)
        self._open = [k for k, tree in trees if any(-1 in x.shape for x in leaves(tree))]
        self._sizes: tuple[int, ...] = ()
        """The positions of the arguments whose values have decided sizes so far."""
        self._kept, self._clock = dict[Hashable, _Kept](), count()
        self._prepared = WeakValueDictionary[tuple[Array, bytes], Any]()
        constants = (op for op in ops_in(module, hlo.ConstantOp) if not op.is_splat)
        self._constant_bytes = sum(bytes_of(op.result) for op in constants)
        self._lock = freed_by_forks(threading.RLock())
        self.binder = self._bind

    @property
    def infeed(self) -> NoReturn:
        raise ArgumentError(_OWN_FEEDS)

    @property
    def outfeed(self) -> NoReturn:
        raise ArgumentError(_OWN_FEEDS)

    def __call__(self, *arguments: Any) -> Any:
        return self.specialize(*arguments)(*arguments)

    def run(self, arrays: tuple[NDArray[Any], ...]) -> Arrays:
        return self.specialize(*nested(self.signature.parameters, iter(arrays))).run(arrays)

    def specialize(self, *arguments: Any) -> CompiledFunction:
        """The static function that a call with these arguments runs."""
        if (kept := self._kept.get(key := self._key(arguments))) is None:
            with self._lock:
                kept = self._kept.get(key) or _Kept(self._new(arguments), next(self._clock))
                self._kept[self._key(arguments)] = kept
                while len(self._kept) > MOST_KEPT or (len(self._kept) > 2 and self._holds_much()):
                    del self._kept[min(self._kept, key=lambda key: self._kept[key].last_use)]
        kept.last_use = next(self._clock)
        return kept.function

    def _holds_much(self) -> bool:
        """Each size may have packed the module's constants in its own way."""
        prepared = sum(type.nbytes for type, _ in list(self._prepared))
        return prepared + self._constant_bytes * len(self._kept) > memory_bytes() // 4

    def _key(self, arguments: Sequence[Any]) -> Hashable:
        if len(arguments) != len(self._free):
            self.signature.pair(arguments)
        sizes = self._sizes
        try:
            shapes = [arguments[k].shape for k in self._open]
        except AttributeError:  # Tuples, and arrays that only DLPack can read.
            shapes = [settled(*leaf).shape for leaf in self.signature.pair(arguments)]
        return sizes, *map(tuple, shapes), *(self._value(arguments, k).tobytes() for k in sizes)

    def _value(self, arguments: Sequence[Any], k: int) -> NDArray[Any]:
        (type,), name = leaves(self.signature.parameters[k]), f"parameter {k}"
        return as_array(arguments[k], settled(arguments[k], type, name), name)

    def _new(self, arguments: Sequence[Any]) -> CompiledFunction:
        given = dict(zip(self._free, arguments, strict=True))
        flat = iter([settled(*leaf) for leaf in self.signature.pair(arguments)])
        found = dict(zip(self._free, nested(self.signature.parameters, flat), strict=True))
        found |= {k: _types_of(value) for k, value in self._bound.items()}
        declared = hlo.entry_of(self._module).function_type.inputs
        types = [_sized(type, found[k]) for k, type in enumerate(declared)]

        def value_of(position: int) -> NDArray[Any]:
            if position not in given:
                return self._bound[position]
            self._sizes = (*sorted({*self._sizes, k := self._free.index(position)}),)
            return self._value(arguments, k).copy()

        with quoting(*self._source):
            try:
                with collector_paused():
                    module = refine(self._module, types, value_of, self._platform)
            except InvalidProgramError as error:
                shapes = spell(tuple(found[self._free[k]] for k in self._open))
                message = f"{error.message}, for the open shapes {shapes}"
                raise ArgumentError(message, error.place) from None
            function = self._compile(module, seed=next(self._seeds) % 2**64)
        if not self._bound:
            return function
        if self._platform != INTERPRETER:
            from xhlo.driver.binding import Binding

            if isinstance(function.binder, Binding):
                function.binder = replace(function.binder, shared=self._prepared)
        return function.bind(self._bound)

    def _bind(self, signature: Signature, arguments: Mapping[int, Any]) -> CompiledFunction:
        """Each size prepares the bound arrays in its own way, so this keeps a copy of them."""
        bound = dict(self._bound)
        for k, found in signature.pair_some(arguments).items():
            copies = (as_array(x, settled(x, type, name), name).copy() for x, type, name in found)
            bound[self._free[k]] = nested(signature.parameters[k], copies)
        making = self._module, self._compile, self._seed, self._platform, self._source
        return SymbolicFunction(*making, bound)


def _types_of(value: Any) -> Any:
    if hasattr(value, "dtype"):
        return Array(BY_DTYPE[value.dtype].name, value.shape)
    return tuple(map(_types_of, value))


def _sized(declared: Attribute, found: Any) -> Attribute:
    if not hlo.is_open(declared):
        return declared
    if isinstance(found, Array):
        return tensor(found.shape, BY_NAME[found.element])
    return tuple_type(map(_sized, vars(declared)["types"], found))
