"""Cuts a module of LLVM IR into functions that compile one by one, and puts them together again.

A piece is named after a digest of its text, so equal functions are one piece in every module.
"""

from __future__ import annotations

import hashlib
import re
from collections.abc import Iterable
from dataclasses import dataclass

from xhlo.lowering.llvm.text import Function, Module

GLOBAL = re.compile(r"@([\w.$-]+)")

_ITSELF = "xhlo.itself"


@dataclass(frozen=True, eq=False)
class Piece:
    """One function."""

    symbol: str
    definition: str
    """From its result's type to its closing brace."""
    name: str
    """What a listing calls it."""
    key: str
    """The digest. It is the symbol too, but for a public function."""
    context: tuple[str, ...] = ()
    """The tables that it reads, and the declarations of intrinsics."""
    callees: tuple[Piece, ...] = ()
    inlined: tuple[Piece, ...] = ()

    def alone(self) -> str:
        """A module that defines this function, and leaves those that it calls to the linker."""
        held = self, *self.inlined
        called = dict.fromkeys(callee.declaration for piece in held for callee in piece.callees)
        return "\n".join([*_module_of(held), *called])

    @property
    def declaration(self) -> str:
        return "declare " + self.definition[: self.definition.index(" {\n")]

    def linked(self) -> list[Piece]:
        """This piece, and all that have to be linked with it."""
        found: dict[str, Piece] = {self.symbol: self}
        for piece in self, *self.inlined:
            found.update((each.symbol, each) for c in piece.callees for each in c.linked())
        return list(found.values())

    def whole(self) -> str:
        """A module with this function and all that it calls, under their names."""
        pieces = self._reached()
        names: dict[str, str] = {}
        taken: set[str] = set()
        for symbol, piece in pieces.items():
            names[symbol] = f"{piece.name}.{len(names)}" if piece.name in taken else piece.name
            taken.add(names[symbol])
        text = "\n\n".join(_module_of(pieces.values()))
        return GLOBAL.sub(lambda found: f"@{names.get(found[1], found[1])}", text) + "\n"

    def _reached(self) -> dict[str, Piece]:
        found: dict[str, Piece] = {self.symbol: self}
        for piece in *self.inlined, *self.callees:
            found |= piece._reached()
        return found


def key_of(text: str) -> str:
    return f"xhlo.{hashlib.sha256(text.encode()).hexdigest()[:32]}"


def _module_of(pieces: Iterable[Piece]) -> list[str]:
    """Only the first is visible from outside."""
    first, *others = pieces
    context = dict.fromkeys(line for piece in (first, *others) for line in piece.context)
    return [
        f"define {first.definition}",
        *(f"define internal {piece.definition}" for piece in others),
        *context,
    ]


def piece_of(
    module: Module, name: str, inlined: Iterable[Piece] = (), is_public: bool = False
) -> Piece:
    """Cuts out a function, after those that it calls. Each leaves its piece in the module."""
    if isinstance(part := module.parts[name], Piece):
        return part
    assert isinstance(part, Function)
    text, inlined = str(part).removeprefix("define ").removeprefix("internal "), tuple(inlined)
    symbols, context, callees = {name: _ITSELF}, list[str](), dict[str, Piece]()
    symbols |= {piece.symbol: piece.symbol for piece in inlined}
    for used in dict.fromkeys(GLOBAL.findall(text)):
        if used not in symbols and isinstance(line := module.parts[used], str):
            context.append(line)
        elif used not in symbols:
            callee = piece_of(module, used)
            symbols[used], callees[callee.symbol] = callee.symbol, callee
    text = GLOBAL.sub(lambda found: f"@{symbols.get(found[1], found[1])}", text)
    key = key_of(text)
    symbol = name if is_public else key
    text = text.replace(_ITSELF, symbol, 1)
    piece = Piece(symbol, text, name, key, tuple(context), tuple(callees.values()), inlined)
    module.parts[name] = piece
    return piece
