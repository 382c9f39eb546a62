"""`input_output_alias={ {1}: (0, {}, may-alias) }`: which arguments may become which results."""

import re
from collections.abc import Mapping, Sequence

from xhlo.dialects.types.arrays import Dims
from xhlo.frontend.text.attributes import braced
from xhlo.frontend.text.scanner import Scanner
from xhlo.frontend.text.shapes import Leaf, Shape


def _leaves_of(shape: Shape) -> list[tuple[Dims, Leaf]]:
    """Each leaf, with the indices that lead to it."""
    if isinstance(shape, Leaf):
        return [((), shape)]
    return [((k, *path), leaf) for k, item in enumerate(shape) for path, leaf in _leaves_of(item)]


def paths_of(shape: Shape) -> list[Dims]:
    return [path for path, _ in _leaves_of(shape)]


def read_alias(scanner: Scanner, has_kind: bool = False) -> tuple[Dims, Dims]:
    """`{1}: (0, {2})` says that item 1 of the result is item 2 of operand 0. Gives both paths."""
    into_result = scanner.integers()
    scanner.expect(":", "(")
    position = scanner.integer()
    scanner.expect(",")
    into_operand = scanner.integers()
    if has_kind and scanner.accept(","):
        scanner.name()
    scanner.expect(")")
    return into_result, (position, *into_operand)


def read_aliases(scanner: Scanner, parameters: Shape, result: Shape) -> tuple[Dims, ...]:
    """Pairs of a flat argument and a flat result. Only arrays of one type can share memory."""
    inputs, outputs = (
        {path: (k, leaf.type) for k, (path, leaf) in enumerate(_leaves_of(shape))}
        for shape in (parameters, result)
    )

    def alias() -> Dims:
        start, (output, input) = scanner.offset, read_alias(scanner, has_kind=True)
        if input not in inputs or output not in outputs:
            fault = "does not exist, or that has an alias already"
            scanner.fail(f"this alias names an argument or a result that {fault}", at=start)
        (argument, given), (result, taken) = inputs.pop(input), outputs.pop(output)
        return (argument, result) if given == taken and given.name == "tensor" else ()

    return tuple(filter(None, scanner.listed(alias)))


_DONATION = re.compile(r"\(\s*(\d{1,9})\s*,\s*\{([\d\s,]{0,999})\}\s*(?:,\s*([\w-]+))?")


def read_donations(text: str, header: Mapping[str, slice], parameters: Shape) -> dict[int, str]:
    """The `donation` in the notes of each flat argument that has one."""
    inputs = {path: k for k, path in enumerate(paths_of(parameters))}
    donations: dict[int, str] = {}
    for name, kind in ("input_output_alias", "must-alias"), ("buffer_donor", "donor"):
        for position, path, said in _DONATION.findall(text[header.get(name, slice(0))]):
            k = inputs.get((int(position), *map(int, re.findall(r"\d+", path))))
            if k is not None and (kind == "donor" or said == kind):
                donations[k] = kind
    return donations


def _write_parameter(path: Dims, kind: str = "") -> str:
    return f"({path[0]}, {braced(path[1:])}{kind and f', {kind}-alias'})"


def write_aliases(
    pairs: Sequence[Dims], parameters: Shape, result: Shape, kinds: Sequence[str] = ()
) -> str:
    """The `kinds` are `may` or `must`. A custom call's aliases have none."""
    inputs, outputs = paths_of(parameters), paths_of(result)
    aliases = (
        f"{braced(outputs[o])}: {_write_parameter(inputs[i], kind)}"
        for (i, o), kind in zip(pairs, kinds or [""] * len(pairs), strict=True)
    )
    return f"{{ {', '.join(aliases)} }}"


def write_donors(arguments: Sequence[int], parameters: Shape) -> str:
    inputs = paths_of(parameters)
    return f"{{ {', '.join(_write_parameter(inputs[k]) for k in arguments)} }}"
