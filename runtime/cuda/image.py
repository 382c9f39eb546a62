"""`Executable.device_code`: the launches, a few facts, and the code that they refer to."""

import pickle
from collections.abc import Sequence
from typing import Any, NamedTuple

from xhlo.runtime.cuda.abi import Kernel


class Image(NamedTuple):
    kernels: Sequence[Kernel]
    code: Sequence[bytes]
    """For each kernel the PTX that defines it, or one object file for the simulator."""
    facts: Any = None
    """Whatever else its loader needs."""

    def encode(self) -> bytes:
        return pickle.dumps(self)

    @staticmethod
    def decode(data: bytes) -> "Image":
        return pickle.loads(data)
