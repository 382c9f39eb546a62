"""Which arguments of the entry function may be overwritten, and by which results."""

from collections.abc import Sequence
from itertools import accumulate

from xdsl.ir import Attribute

from xhlo.dialects.hlo.base import flattened
from xhlo.dialects.ir.op import require
from xhlo.frontend.stablehlo.syntax.attributes import Dictionary


def donated_pairs(
    marks: Sequence[Dictionary], inputs: Sequence[Attribute], outputs: Sequence[Attribute]
) -> tuple[tuple[int, int], ...]:
    """Pairs of a flattened argument and result. A donor with no result of its type stays intact.

    `tf.aliasing_output` names the result; `jax.buffer_donor` takes the first that is left.
    """
    arguments = list(zip(_starts(inputs), inputs, marks, strict=False))
    free = dict(enumerate(outputs))
    taken: dict[int, int] = {}
    for argument, type, mark in arguments:
        if (result := mark.get("tf.aliasing_output")) is not None:
            require(result in range(len(outputs)), f"there is no result {result} to alias")
            if isinstance(result, int) and free.get(result) == type:
                del free[taken.setdefault(argument, result)]
    spare: dict[Attribute, list[int]] = {}
    for result, type in reversed(free.items()):
        spare.setdefault(type, []).append(result)
    for argument, type, mark in arguments:
        if mark.get("jax.buffer_donor") and argument not in taken and spare.get(type):
            taken[argument] = spare[type].pop()
    results = _starts(outputs)
    return tuple(
        (argument + leaf, results[result] + leaf)
        for argument, result in sorted(taken.items())
        for leaf in range(_leaves(outputs[result]))
    )


def _starts(types: Sequence[Attribute]) -> list[int]:
    return list(accumulate(map(_leaves, types), initial=0))


def _leaves(type: Attribute) -> int:
    return len(list(flattened([type])))
