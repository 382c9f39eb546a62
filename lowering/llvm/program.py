"""What translation gives."""

from dataclasses import dataclass, field

from xhlo.dialects.types.blobs import Bytes
from xhlo.lowering.llvm.pieces import Piece
from xhlo.runtime.abi import Extern
from xhlo.runtime.cuda.abi import Kernel


@dataclass
class Program:
    """A module in LLVM IR, with what it needs at run time."""

    entry: Piece
    """The entry function. On the CPU its callees are the kernels."""
    arena_bytes: int = 0
    constants: list[Bytes] = field(default_factory=list[Bytes])
    externs: list[Extern] = field(default_factory=list[Extern])
    device_ir: str = ""
    device_kernels: list[Kernel] = field(default_factory=list[Kernel])

    @property
    def host_ir(self) -> str:
        return self.entry.whole()
