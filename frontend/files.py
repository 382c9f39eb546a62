"""Files as people save them: their encodings and line ends, and which syntax they hold."""

import json
import re

from xhlo.dialects.plugins import is_users_dialect
from xhlo.errors import ParseError, Place
from xhlo.frontend import artifacts

_FOREIGN = re.compile(r'[\0-\x08\x0e-\x19]|\A\s*(?:name: "|hlo_module \{\s*name: ")')

_NOT_HLO = (
    "this is an HLO proto in text format, or some binary file, and not a module that xhlo reads. "
    'Save `lowered.as_text("hlo")` in JAX, dump with XLA_FLAGS=--xla_dump_hlo_as_text, '
    "or convert the proto with XLA's `hlo-opt`"
)


def decode(source: str | bytes, filename: str) -> str:
    """The text of a file, with plain line ends. A module in a binary form becomes text too.

    A byte that is not UTF-8 becomes a `surrogateescape` code point, here and in the escapes of a
    string, so that a string that holds bytes gives them back when it is encoded.
    """
    if isinstance(source, bytes):
        source = artifacts.text_of(source, filename) or source
    try:
        text = source if isinstance(source, str) and source.isascii() else _decoded(source)
    except UnicodeError as error:
        raise ParseError(f"this is not text: {error}", Place(filename)) from None
    if _FOREIGN.search(text[:256]):
        raise ParseError(_NOT_HLO, Place(filename))
    return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text


def _decoded(source: str | bytes) -> str:
    data = source if isinstance(source, bytes) else source.encode(errors="surrogateescape")
    return data.decode(json.detect_encoding(data), "surrogateescape")


_COMMENTS = r"(?:\s+|//.*|/\*(?s:.*?)\*/|#(?=[\s#!]).*)*+"
_TOP_LEVEL = (
    r"module\s*+(?:@|\{|attributes\b)|func\.func\b|loop\.kernel\b|(?:func|sdy\.mesh)\s*+@"
    r"|pdl\.pattern\s*+[@:]"
)
_MLIR = re.compile(rf'{_COMMENTS}(?:["#!]|(?P<prefixed>builtin\.)|{_TOP_LEVEL})')
_DIALECT = r"stablehlo|chlo|mhlo|vhlo|sdy|hlo|loop|pdl"
# A generic op has its name in quotes. Other strings, as in locations, say nothing.
_MENTION = re.compile(
    rf'//.*|"({_DIALECT})\.\w+"\s*\(\s*[%)]|"(?:[^"\\\n]|\\.)*+"?|(?<![\w%@.])({_DIALECT})\.'
)
_ANY_DIALECT = re.compile(r'(?m)(?:^|[={])[ \t]*+"?([A-Za-z_]\w*+)\.\w')


def detect_format(text: str) -> str:
    """`hlo`, `stablehlo` or `xhlo`. The first dialect to be named decides between the last two."""
    if not (start := _MLIR.match(text)):
        return "hlo"
    for found in _MENTION.finditer(text):
        if dialect := found[1] or found[2]:
            return "xhlo" if dialect in ("hlo", "loop", "pdl") else "stablehlo"
    others = set(_ANY_DIALECT.findall(text)) - {"builtin", "func"}
    return "xhlo" if start["prefixed"] or any(map(is_users_dialect, others)) else "stablehlo"
