"""Reads StableHLO, CHLO and MHLO, in MLIR's pretty or generic syntax.

`syntax` turns the text into statements, and `importer` hands each to its entry in `rules`.
"""

from xdsl.dialects.builtin import ModuleOp

from xhlo.frontend.stablehlo.importer import Importer
from xhlo.frontend.stablehlo.syntax.pretty import Parser

__all__ = ["parse"]


def parse(text: str, filename: str = "<input>") -> ModuleOp:
    """The module in the `hlo` dialect, verified."""
    parser = Parser(text, filename)
    try:
        return Importer(parser).module(parser.file())
    except RecursionError:
        parser.fail("types or attributes nest too deeply")
