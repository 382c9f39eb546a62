"""What `xhlo.compile` returns, on any platform."""

from collections.abc import Sequence
from typing import Any

from numpy.typing import NDArray

from xhlo.runtime.feeds import Feeds, Infeed, Outfeed
from xhlo.runtime.float_mode import default_float_mode
from xhlo.runtime.signature import Signature


class CompiledFunction:
    """Takes arrays, and gives an array or a nested tuple of arrays."""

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

    def run(self, arrays: tuple[NDArray[Any], ...]) -> Sequence[NDArray[Any]]:
        """The flat results, for flat arguments that have been checked."""
        raise NotImplementedError

    def __repr__(self) -> str:
        return f"<xhlo function {self.signature}>"
