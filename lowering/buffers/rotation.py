"""Loop state that is not updated in place moves round a cycle of buffers, by their addresses."""

from collections.abc import Collection, Sequence

from xdsl.ir import Block, SSAValue

from xhlo.dialects.types.arrays import bytes_of
from xhlo.lowering.buffers.ownership import Moves


class Rotation:
    """Takes over those of the `moves` at the end of a loop's body that need no copy."""

    def __init__(
        self, moves: Moves, state: Sequence[SSAValue], owned: Collection[SSAValue], smallest: int
    ) -> None:
        """State under `smallest` bytes is cheaper to copy than to reach by a changing address."""
        takers = {source: target for target, source in reversed(moves.items())}
        self.successor = {
            target: source
            for source, target in takers.items()
            if source in owned and source.type == target.type and bytes_of(source) >= smallest
        }
        """For each buffer of the cycle, the one that takes its part in the next step."""
        # A buffer of the state can be passed on only if it gets another in return.
        takers, states = {s: t for t, s in self.successor.items()}, set(state)
        for source in states - self.successor.keys():
            while source in states and source in takers:
                source = takers[source]
                del self.successor[source]
        self.copies = {t: source for t, source in moves.items() if t not in self.successor}
        self.spares = [source for source in self.successor.values() if source not in self.successor]
        """The body's own buffers in the cycle. Each gets the one that its chain of moves frees."""
        takers = {source: target for target, source in self.successor.items()}
        for spare in self.spares:
            freed = spare
            while freed in takers:
                freed = takers[freed]
            self.successor[spare] = freed
        self.cycle = list(self.successor)

    def enter(self, block: Block) -> dict[SSAValue, SSAValue]:
        """Has a block take the cycle's buffers as arguments."""
        arguments: dict[SSAValue, SSAValue] = {}
        for outer in self.cycle:
            arguments[outer] = block.insert_arg(outer.type, len(block.args))
            outer.replace_uses_with_if(
                arguments[outer], lambda use: block.is_ancestor(use.operation)
            )
        return arguments

    def after(self, steps: int) -> dict[SSAValue, SSAValue]:
        """For each buffer of the cycle, the one that has its part after so many steps."""
        lasts: dict[SSAValue, SSAValue] = {}
        for start in (each for each in self.cycle if each not in lasts):
            orbit = [start]
            while self.successor[orbit[-1]] is not start:
                orbit.append(self.successor[orbit[-1]])
            lasts.update({each: orbit[(k + steps) % len(orbit)] for k, each in enumerate(orbit)})
        return lasts
