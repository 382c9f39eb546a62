"""The half of a GPU program that runs on the host, whether the device is real or simulated."""

import ctypes
from collections.abc import Sequence

from xhlo.runtime.abi import ENTRY_SYMBOL, Context, Status
from xhlo.runtime.cuda.abi import Device
from xhlo.runtime.executable import Executable
from xhlo.runtime.language.layouts import items
from xhlo.runtime.loader import Library
from xhlo.runtime.native.call import RUNTIME, CallPlan, enter
from xhlo.runtime.native.interrupts import should_stop
from xhlo.runtime.threads import CALLER


def overlapping(buffers: Sequence[tuple[int, int]]) -> set[int]:
    """The positions of the buffers, each an address and a size, that share bytes with another."""
    spans = sorted((start, start + size, k) for k, (start, size) in enumerate(buffers) if size > 0)
    found: set[int] = set()
    reach, reaching = 0, 0
    for start, end, k in spans:
        if start < reach:
            found |= {k, reaching}
        reach, reaching = max((reach, reaching), (end, k))
    return found


class HostFunction:
    def __init__(self, executable: Executable, constants: Sequence[int], externs: int) -> None:
        """`constants` are addresses on the device, and `externs` is that of their table."""
        self._library = Library(executable.host_code, [ENTRY_SYMBOL])
        self._constants, self._externs = (ctypes.c_void_p * len(constants))(*constants), externs
        self._has_loops = executable.has_loops
        self._enter = RUNTIME.function(enter)

    def plan(self, device: Device) -> CallPlan:
        context = Context(
            constants=ctypes.addressof(self._constants),
            externs=self._externs,
            device=ctypes.addressof(device),
            should_stop=RUNTIME.address(should_stop),
        )
        return CallPlan(self._library[ENTRY_SYMBOL], context)

    def run(
        self, plan: CallPlan, arguments: Sequence[int], results: Sequence[int], arena: int
    ) -> bool:
        """Whether the device took all the work. What a callback or Ctrl-C raises passes through."""
        listens = self._has_loops and CALLER.is_main
        status = self._enter(plan, items(int, arguments), items(int, results), arena, listens)
        return status == Status.OK
