"""xDSL's own passes refuse a module, or their options, with any exception."""

from pathlib import Path

from xdsl.passes import ModulePass
from xdsl.utils.exceptions import ParseError as XdslParseError

from xhlo.driver.reading import read
from xhlo.errors import Error, ParseError, UnsupportedError
from xhlo.frontend.cursor import Lines


def refusal_of(step: ModulePass, exception: Exception) -> Error:
    """`apply-pdl` and its kin read a file, but do not name it when it is missing or malformed."""
    if filename := getattr(step, "pdl_file", None):
        try:
            text, _ = read(Path(filename))
        except Error as unread:
            return unread
        if isinstance(exception, XdslParseError):
            error = ParseError(exception.msg, Lines(text, filename).place(exception.span.start))
            error.quote(text)
            return error
    return UnsupportedError(f"xDSL's pass {step.name} failed with {exception!r}")
