"""Files as people save them: their encodings and line ends, and which syntax they hold."""

import codecs
import re

from xhlo.errors import ParseError, Place

# UTF-32 comes first, since its little-endian mark starts with that of UTF-16.
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_UNMARKED = {rb"(?:[^\0]\0){4}": "utf-16-le", rb"(?:\0[^\0]){4}": "utf-16-be"}
_FOREIGN = re.compile(r'[\0-\x08\x0e-\x19]|\A\s*(?:name: "|hlo_module \{\s*name: ")')

_BYTECODE = (
    "this is MLIR bytecode, not text. Save `lowered.as_text()` in JAX, "
    "or convert the file with `stablehlo-opt` or `stablehlo-translate --deserialize`"
)
_NOT_HLO = (
    "this is an HLO proto, or some binary file, and not HLO text. "
    'Save `lowered.as_text("hlo")` in JAX, dump with XLA_FLAGS=--xla_dump_hlo_as_text, '
    "or convert the proto with XLA's `hlo-opt`"
)


def _encoding_of(data: bytes) -> str:
    marked = (name for mark, name in _MARKS.items() if data.startswith(mark))
    unmarked = (name for start, name in _UNMARKED.items() if re.match(start, data))
    return next(marked, None) or next(unmarked, "utf-8")


def decode(source: str | bytes, filename: str) -> str:
    """The text of a file, with plain line ends. Stray bytes can only be in comments or strings."""
    if isinstance(source, bytes):
        source = source.decode(_encoding_of(source), errors="replace")
    start = source[:256]
    if _FOREIGN.search(start):
        raise ParseError(_BYTECODE if start.startswith("ML") else _NOT_HLO, Place(filename))
    return source.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def decode_string(data: bytes) -> str:
    """The text of a string's bytes. If they are not UTF-8, Latin-1 keeps them all apart."""
    try:
        return data.decode()
    except UnicodeDecodeError:
        return data.decode("latin-1")


_COMMENTS = r"(?:\s+|//.*|/\*(?s:.*?)\*/|#(?=[\s#!]).*)*+"
_TOP_LEVEL = r"module\s*+(?:@|\{|attributes\b)|func\.func\b|loop\.kernel\b|(?:func|sdy\.mesh)\s*+@"
_MLIR = re.compile(rf'{_COMMENTS}(?:["#!]|(?P<prefixed>builtin\.)|{_TOP_LEVEL})')
_DIALECT = r"stablehlo|chlo|mhlo|vhlo|sdy|hlo|loop"
# A generic op has its name in quotes. Other strings, as in locations, say nothing.
_MENTION = re.compile(
    rf'//.*|"({_DIALECT})\.\w+"\s*\(\s*[%)]|"(?:[^"\\\n]|\\.)*+"?|(?<![\w%@.])({_DIALECT})\.'
)


def detect_format(text: str) -> str:
    """`hlo`, `stablehlo` or `xhlo`. The first dialect to be named decides between the last two."""
    if not (start := _MLIR.match(text)):
        return "hlo"
    for found in _MENTION.finditer(text):
        if dialect := found[1] or found[2]:
            return "xhlo" if dialect in ("hlo", "loop") else "stablehlo"
    return "xhlo" if start["prefixed"] else "stablehlo"
