"""Which arguments of the entry function may be overwritten, and by which results."""

from collections.abc import Mapping, Sequence
from itertools import accumulate
from typing import Any, cast

from xdsl.ir import Attribute

from xhlo.dialects.hlo.base import flattened, tuple_type
from xhlo.dialects.ir.op import require
from xhlo.frontend.custom_calls.aliases import flat_aliases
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


def listed_aliases(
    module: Mapping[str, object], inputs: Sequence[Attribute], outputs: Sequence[Attribute]
) -> dict[tuple[int, int], bool]:
    """The pairs in XLA's attribute of a module, and for each whether it must be an alias."""
    pairs: dict[tuple[int, int], bool] = {}
    result = outputs[0] if len(outputs) == 1 else tuple_type(outputs)
    listed = module.get("mhlo.input_output_alias", ())
    for entry in cast(Any, listed if isinstance(listed, tuple) else [listed]):
        try:
            alias = entry["alias"]
            paths = entry["output_index"], (alias["parameter_number"], *alias["parameter_index"])
            flat = flat_aliases([paths], result, inputs)
            pairs |= {(i, o): alias["kind"] == "must_alias" for o, i in flat}
        except (TypeError, KeyError):
            require(False, "mhlo.input_output_alias is malformed")
    arguments, results = ([*flattened(types)] for types in (inputs, outputs))
    return {(i, o): must for (i, o), must in pairs.items() if arguments[i] == results[o]}


def _starts(types: Sequence[Attribute]) -> list[int]:
    return list(accumulate(map(_leaves, types), initial=0))


def _leaves(type: Attribute) -> int:
    return len(list(flattened([type])))
