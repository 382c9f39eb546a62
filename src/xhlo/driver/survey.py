"""What has to be known of a module before it runs, and the reasons to refuse it."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate, chain

from xdsl.dialects.builtin import ModuleOp

from xhlo.dialects import hlo, loop
from xhlo.dialects.ir.graph import all_ops
from xhlo.dialects.ir.places import place_of
from xhlo.dialects.types.arrays import bytes_of, element_of, is_array, shape_of
from xhlo.errors import ExecutionError
from xhlo.runtime import custom_calls
from xhlo.runtime.abi import Array
from xhlo.runtime.capacity import memory_bytes, spell_bytes
from xhlo.runtime.signature import Signature

BRIEF_BYTES = 64 << 10
"""A module whose values add up to less runs in microseconds. To release the GIL for so short a time
would only risk a wait of milliseconds to get it back."""

WEIGHT_BYTES = 4 << 10
"""The work on fewer bytes of constants is not worth compiling a second module for."""

_LOOPS = {"hlo.while", "scf.while", "loop.for"}


@dataclass(frozen=True)
class Survey:
    has_loops: bool
    is_brief: bool
    has_weights: bool
    """Whether it has arguments, and so may well be called again, and large constants."""
    calls: list[hlo.ExternalOp]
    elided: list[hlo.ElidedConstantOp]
    transfers: list[hlo.TransferOp]

    @staticmethod
    def of(module: ModuleOp) -> "Survey":
        ops = list(all_ops(module))
        values = chain(hlo.entry_of(module).args, *(op.results for op in ops))
        totals = accumulate(bytes_of(value) for value in values if is_array(value.type))
        has_loops = any(op.name in _LOOPS for op in ops)
        calls = [op for op in ops if isinstance(op, hlo.ExternalOp)]
        tables = (op for op in ops if isinstance(op, hlo.ConstantOp) and not op.is_splat)
        weights = sum(bytes_of(op.result) for op in tables)
        return Survey(
            has_loops,
            not has_loops and not calls and all(total < BRIEF_BYTES for total in totals),
            bool(hlo.entry_of(module).args) and weights >= WEIGHT_BYTES,
            calls,
            [op for op in ops if isinstance(op, hlo.ElidedConstantOp)],
            [op for op in ops if isinstance(op, hlo.TransferOp)],
        )

    def require_constants(self) -> None:
        if self.elided:
            raise self.elided[0].refusal()

    def require_known_calls(self) -> None:
        for call in self.calls:
            if not custom_calls.is_known(call.target):
                raise custom_calls.unknown(call.target, place_of(call))


def require_memory(signature: Signature, module: ModuleOp, arena_bytes: int = 0) -> None:
    """Refuses a program that would only be killed, some time after it had started."""
    if (needed := signature.nbytes + arena_bytes) <= memory_bytes():
        return
    buffers = [
        *((f"parameter {k}", array) for k, array in enumerate(signature.flat_parameters)),
        *((f"result {k}", array) for k, array in enumerate(signature.flat_results)),
        *((name, array) for _, name, array in temporaries_of(module)),
    ]
    largest = sorted(buffers, key=lambda buffer: buffer[1].nbytes, reverse=True)[:3]
    listed = ", ".join(f"{name} = {array} ({spell_bytes(array.nbytes)})" for name, array in largest)
    raise ExecutionError(
        f"the program needs {spell_bytes(needed)} of memory, but this machine has "
        f"{spell_bytes(memory_bytes())}. Its largest buffers are {listed}",
        place_of(hlo.entry_of(module)),
    )


def temporaries_of(module: ModuleOp) -> Iterator[tuple[int, str, Array]]:
    """The offset, the name and the type of each buffer in the arena."""
    for op in all_ops(hlo.entry_of(module)):
        if isinstance(op, loop.AllocOp) and op.space == "arena":
            name = op.result.name_hint or ((place := place_of(op)) and place.instruction)
            array = Array(element_of(op.result).name, shape_of(op.result))
            yield op.offset, name or "a temporary", array
