"""Text in and out: HLO text, StableHLO, and the syntax of our own dialects."""

from importlib import import_module

from xdsl.dialects.builtin import ModuleOp

from xhlo.dialects.hlo.symbolic import require_static
from xhlo.errors import ArgumentError, Error, Place
from xhlo.frontend.files import decode, detect_format

__all__ = ["FORMATS", "parse", "print_hlo", "print_stablehlo"]

FORMATS = {"hlo": "text.importer", "stablehlo": "stablehlo", "xhlo": "native"}
"""The module that parses each format. It is imported when it is needed."""


def parse(source: str | bytes, filename: str = "<input>", format: str | None = None) -> ModuleOp:
    """Reads and verifies a module. Its `format` is told from its content unless it is given."""
    if format is not None and format not in FORMATS:
        raise ArgumentError(f"there is no format {format!r}; choose from {', '.join(FORMATS)}")
    text = decode(source, filename)
    parser = import_module(f"{__name__}.{FORMATS[format or detect_format(text)]}")
    try:
        return parser.parse(text, filename)
    except Error as error:
        error.place = error.place or Place(filename, 1, 1)
        if error.place.file == filename:
            error.quote(text.encode(errors="replace").decode())  # A stray byte shows as `?`.
        raise


def print_hlo(module: ModuleOp) -> str:
    """The module as HLO text for XLA. It must be at a stage before `loops`."""
    from xhlo.frontend.export import text

    require_static(module)
    return text.print_hlo(module)


def print_stablehlo(module: ModuleOp) -> str:
    """The module as StableHLO for XLA. It must be at a stage before `loops`."""
    from xhlo.frontend.export import stablehlo

    require_static(module)
    return stablehlo.print_stablehlo(module)
