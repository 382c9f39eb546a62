"""A compiled module as plain data, which a platform can load and the cache can store."""

from dataclasses import dataclass

from xhlo.dialects.types.blobs import Bytes
from xhlo.runtime.abi import Extern
from xhlo.runtime.signature import Signature


@dataclass(frozen=True)
class Executable:
    signature: Signature
    host_code: tuple[bytes, ...]
    """Object files, one of which defines `abi.ENTRY_SYMBOL`."""
    device_code: bytes
    arena_bytes: int
    constants: tuple[Bytes, ...]
    externs: tuple[Extern, ...]
    has_loops: bool
    """Whether a call may never end, and so has to listen for Ctrl-C."""
    is_brief: bool
    """Whether a call is sure to end too soon for it to be worth releasing the GIL."""
