"""`input_output_alias={ {1}: (0, {}, may-alias) }`: which arguments may become which results."""

from collections.abc import Sequence

from xhlo.dialects.types.arrays import Dims
from xhlo.frontend.text.attributes import braced
from xhlo.frontend.text.scanner import Scanner
from xhlo.frontend.text.shapes import Leaf, Shape


def _paths_of(shape: Shape) -> list[tuple[Dims, Leaf]]:
    """Each leaf, with the indices that lead to it."""
    if isinstance(shape, Leaf):
        return [((), shape)]
    return [((k, *path), leaf) for k, item in enumerate(shape) for path, leaf in _paths_of(item)]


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
        {path: (k, leaf.type) for k, (path, leaf) in enumerate(_paths_of(shape))}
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


def write_aliases(
    pairs: Sequence[Dims], parameters: Shape, result: Shape, kind: str = ", may-alias"
) -> str:
    """A custom call spells its aliases in the same way, but for their `kind`."""
    inputs, outputs = ([path for path, _ in _paths_of(shape)] for shape in (parameters, result))
    aliases = (
        f"{braced(outputs[o])}: ({inputs[i][0]}, {braced(inputs[i][1:])}{kind})" for i, o in pairs
    )
    return f"{{ {', '.join(aliases)} }}"
