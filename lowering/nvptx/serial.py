"""What one thread folds by itself.

A fold here has no init value. It starts from the combiner's identity if the combiner commutes, and
from its first element if not. Near a ragged edge some steps are absent. They still load, at a
clamped index, so that no branch keeps the loads of neighbouring steps from overlapping.
"""

from collections.abc import Callable, Sequence
from typing import TypeAlias

from xhlo.dialects.index import Expr, Guard
from xhlo.dialects.types.counts import ceil_div
from xhlo.lowering.elemental.folder import Folder
from xhlo.lowering.scalar.values import Scalars, where_each

Element: TypeAlias = Callable[[Expr], Scalars]
Presence: TypeAlias = Callable[[Expr], Sequence[Guard]]
"""What holds if a step has an element. No step after an absent one has any."""


def before(position: Expr, end: int) -> list[Guard]:
    return [Guard(position, 0, end - 1)]


def either(guards: Sequence[Guard], if_so: Scalars, if_not: Scalars) -> Scalars:
    if all(guard.always for guard in guards):
        return if_so
    return where_each(if_so[0].builder.holds(guards), if_so, if_not)


def fold_steps(
    folder: Folder, steps: int, unrolled: int, element: Element, is_present: Presence
) -> Scalars:
    """Folds `element(0)` to `element(steps - 1)`, of which `unrolled` at a time are in flight."""
    if steps <= unrolled or unrolled == 1:
        return _fold(folder, steps, element, is_present, "unrolled" if unrolled > 1 else "serial")

    def group(number: Expr) -> Scalars:
        first = number * unrolled

        def is_there(k: Expr) -> list[Guard]:
            return [*is_present(first + k), *before(first + k, steps)]

        return _fold(folder, unrolled, lambda k: element(first + k), is_there, "unrolled")

    def has_any(number: Expr) -> Sequence[Guard]:
        return [] if folder.identities else is_present(number * unrolled)

    return _fold(folder, ceil_div(steps, unrolled), group, has_any, "serial")


def _fold(folder: Folder, steps: int, element: Element, is_present: Presence, kind: str) -> Scalars:
    emit, nothing = folder.emit, folder.identities
    if nothing:
        return folder.along(
            steps, nothing, lambda k: either(is_present(k), element(k), nothing), kind
        )

    def absorb(k: Expr, so_far: Scalars) -> Scalars:
        values = element(k)
        return emit.choose(
            before(k, 1),
            lambda: values,
            lambda: either(is_present(k), folder.combine(so_far, values), so_far),
        )

    return emit.fold(steps, [emit.constant(0, each) for each in folder.accumulators], absorb, kind)
