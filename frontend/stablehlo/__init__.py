"""Reads StableHLO, CHLO and MHLO, in MLIR's pretty or generic syntax.

`syntax` turns the text into statements, and `importer` hands each to its entry in `rules`.
"""

from contextlib import suppress

from xdsl.dialects.builtin import ModuleOp

from xhlo.dialects import hlo
from xhlo.frontend.stablehlo.importer import Importer
from xhlo.frontend.stablehlo.syntax.pretty import Parser

__all__ = ["parse"]


def parse(text: str, filename: str = "<input>") -> ModuleOp:
    """The module in the `hlo` dialect, verified. It is refined unless its sizes need arguments."""
    parser = Parser(text, filename)
    try:
        statements = parser.file()
        is_mixed = parser.has_bounds and parser.has_open_types
        module = None if is_mixed else Importer(parser).module(statements)
        if module is None or (parser.has_bounds and hlo.is_symbolic(module)):
            # It is compiled for each size anyway, and then needs no padding.
            parser = Parser(text, filename)
            parser.pads_to_bounds = False
            module = Importer(parser).module(parser.file())
    except RecursionError:
        parser.fail("types or attributes nest too deeply")
    if hlo.is_symbolic(module) and not hlo.known_parameters(module):
        from xhlo.frontend.stablehlo.symbolic.refine import refine

        with suppress(hlo.OpenSizesError):
            return refine(module)
    return module
