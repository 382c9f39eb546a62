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
    device_kernels: list[Kernel] = field(default_factory=list[Kernel])
    device_modules: list[str] = field(default_factory=list[str])
    """For each of a GPU's kernels, a module that defines it."""

    @property
    def device_ir(self) -> str:
        """All those modules as one. What two of them define under one name is the same."""
        parts = (part for ir in self.device_modules for part in ir.rstrip().split("\n\n"))
        return "\n\n".join(dict.fromkeys(parts)) + "\n"

    @property
    def host_ir(self) -> str:
        return self.entry.whole()
