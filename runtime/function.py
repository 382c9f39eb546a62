"""What `xhlo.compile` returns, on any platform."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from numpy.typing import NDArray

from xhlo.runtime.abi import Arrays
from xhlo.runtime.executable import Executable
from xhlo.runtime.feeds import Feeds, Infeed, Outfeed
from xhlo.runtime.float_mode import default_float_mode
from xhlo.runtime.signature import Signature, leaves


class CompiledFunction:
    """Takes arrays, and gives an array or a nested tuple of arrays."""

    binder: Callable[[Signature, Mapping[int, Any]], CompiledFunction]
    """Carries out `bind`. It comes from the driver, since binding compiles."""

    executable: Executable
    """What it was loaded from. The interpreter's functions have none."""

    def __init__(self, signature: Signature) -> None:
        self.signature = signature
        self.feeds = Feeds(())

    @property
    def infeed(self) -> Infeed:
        """What the ops infeed and host recv take from."""
        return self.feeds.infeed

    @property
    def outfeed(self) -> Outfeed:
        """What the ops outfeed and host send add to."""
        return self.feeds.outfeed

    def __call__(self, *arguments: Any) -> Any:
        arrays = self.signature.flatten(arguments)
        with default_float_mode():
            return self.signature.nest(self.run(arrays))

    def bind(self, arguments: Mapping[int, Any]) -> CompiledFunction:
        """A function of the remaining arguments, with those at the given positions fixed.

        What depends on them alone is computed now. The arrays are read only during this call.
        """
        return self.binder(self.signature, arguments)

    def run(self, arrays: tuple[NDArray[Any], ...]) -> Arrays:
        """The flat results, for flat arguments that have been checked."""
        raise NotImplementedError

    def stop_loops(self, is_stopped: bool) -> None:
        """Once this has been called, any thread can use it to end the loops of calls under way.

        They raise `InterruptedError`. On a GPU they run to their end.
        """

    def __repr__(self) -> str:
        return f"<xhlo function {self.signature}>"


class BoundFunction(CompiledFunction):
    """Calls another function, and fills in some of its arguments, each given as its leaves."""

    def __init__(self, function: CompiledFunction, bound: Mapping[int, Sequence[Any]]) -> None:
        super().__init__(function.signature.without(bound))
        self.feeds, self._function, self._bound = function.feeds, function, bound

    def run(self, arrays: tuple[NDArray[Any], ...]) -> Arrays:
        given, flat = iter(arrays), list[Any]()
        for k, tree in enumerate(self._function.signature.parameters):
            flat += self._bound[k] if k in self._bound else [next(given) for _ in leaves(tree)]
        return self._function.run(tuple(flat))
