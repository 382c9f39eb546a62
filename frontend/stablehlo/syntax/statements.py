"""The neutral form that both the pretty and the generic syntax are read into."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from xdsl.ir import Attribute

from xhlo.frontend.stablehlo.syntax.quantization import Quantization

OPSETS = ("stablehlo", "chlo", "mhlo")
"""Dialects in which one name has one meaning."""

SIZE_DIALECTS = ("shape.", "tensor.", "arith.")
"""Those in which converters compute sizes."""


class Attributes(dict[str, object]):
    """An op's attributes, which know which of them have been looked up."""

    def __init__(self) -> None:
        self._read: set[str] = set()

    def __getitem__(self, name: str) -> object:
        self._read.add(name)
        return super().__getitem__(name)

    def get(self, name: str, default: object = None, /) -> object:
        self._read.add(name)
        return super().get(name, default)

    def ignore(self, *names: str) -> None:
        self._read.update(names)

    @property
    def unread(self) -> set[str]:
        return self.keys() - self._read


class Body(NamedTuple):
    """A region: its named arguments, and its statements up to the terminator."""

    arguments: Sequence[tuple[str, Attribute]]
    statements: Sequence[Statement]


class Quantized(NamedTuple):
    """The quantisations of an op's values. One that has none has None."""

    operands: Sequence[Quantization | None]
    results: Sequence[Quantization | None]
    reducer: Sequence[Quantization | None] = ()
    """Of the arguments of its last region."""


@dataclass(slots=True, eq=False)
class Statement:
    """One op. Attributes have their generic names, and the fields of structs are among them."""

    name: str
    offset: int
    results: Sequence[tuple[str, int]] = ()
    """Names, and how many results each stands for: `%0:2`."""
    operands: list[str] = field(default_factory=list[str])
    attributes: Attributes = field(default_factory=Attributes)
    bodies: list[Body] = field(default_factory=list[Body])
    operand_types: Sequence[Attribute] | None = None
    """None where the pretty syntax leaves them out."""
    result_types: Sequence[Attribute] = ()
    location: str = ""
    """The text of its `loc(...)`."""
    model: Statement | None = None
    """The first statement that differs from this one only in its names and its location."""
    kind: str = ""
    """The name that tables know it by: `add` for `stablehlo.add` and `mhlo.add`."""
    quantized: Quantized | None = None
    """What its types said before they were made plain, if its rule has to obey that."""

    def __post_init__(self) -> None:
        self.kind = self.kind or kind_of(self.name)

    def repeated(self, offset: int, result: str, operands: list[str], location: str) -> Statement:
        """A statement that has this one as its model."""
        same = self.attributes, self.bodies, self.operand_types, self.result_types
        return Statement(
            self.name, offset, [(result, 1)], operands, *same, location, self, self.kind
        )

    @property
    def label(self) -> str:
        """What messages call it."""
        if "sym_name" in self.attributes:
            return f"@{self.attributes['sym_name']}"
        return self.results[0][0] if self.results else self.name


def kind_of(name: str) -> str:
    dialect, _, rest = name.partition(".")
    return rest if dialect in OPSETS else name
