"""Checks errors against a file's comments, such as `// expected-error@+1 {{must be a vector}}`.

The comments are those of `mlir-opt --verify-diagnostics`.
"""

import re
from collections.abc import Iterator, Sequence
from enum import Enum
from itertools import count
from typing import NamedTuple

from xhlo.errors import Error, ParseError, Place

_COMMENT = re.compile(
    r"expected-(?P<kind>error|warning|remark|note)(?P<re>-re)? *"
    r"(?:@(?P<where>[+-]\d{1,9}|above|below|unknown))? *\{\{(?P<text>.*)\}\}\s*$"
)


class Level(Enum):
    ALL = "all"
    ONLY_EXPECTED = "only-expected"
    """Errors that no comment expects are allowed."""
    IGNORE_TEXT = "ignore-text"
    """For another tool's tests: an error meets all that is expected of its line."""


class _Expected(NamedTuple):
    comment: Place
    kind: str
    text: str
    pattern: re.Pattern[str]
    line: int | None
    """None for an error that has no line."""


def mismatches(errors: Sequence[Error], text: str, filename: str, level: Level) -> list[Error]:
    """A report of each error that `text` does not expect, and of each that it expects in vain."""
    try:
        unmet = list(_expected_in(text, filename))
    except Error as malformed:
        malformed.quote(text)
        return [malformed]
    if level is Level.IGNORE_TEXT:
        unmet = [each for each in unmet if each.kind == "error"]
    reports: list[Error] = []
    for error in errors:
        line = (error.place.line or None) if error.place and error.place.file == filename else None
        met = [each for each in unmet if each.kind == "error" and each.line == line]
        if level is not Level.IGNORE_TEXT:
            met = [each for each in met if each.pattern.search(error.text)][:1]
        unmet = [each for each in unmet if each not in met]
        if not (met or level is Level.ONLY_EXPECTED):
            place = error.place and Place(error.place.file, error.place.line, error.place.column)
            reports.append(Error(f"unexpected error: {error.text}", place))
    reports += [Error(f'expected {x.kind} "{x.text}" was not produced', x.comment) for x in unmet]
    for report in reports:
        if report.place and report.place.file == filename:
            report.quote(text)
    return reports


def _expected_in(text: str, filename: str) -> Iterator[_Expected]:
    lines = enumerate(text.split("\n"), 1)
    comments = {number: found for number, line in lines if (found := _COMMENT.search(line))}
    for number, found in comments.items():
        place = Place(filename, number, found.start() + 1)
        match found["where"]:
            case "above" | "below" as side:
                others = count(number, 1 if side == "below" else -1)
                line = next(other for other in others if other not in comments)
            case "unknown":
                line = None
            case offset:
                line = number + int(offset or 0)
        pattern = _pattern(found["text"], bool(found["re"]), place)
        yield _Expected(place, found["kind"], found["text"], pattern, line)


def _pattern(text: str, has_regex: bool, place: Place) -> re.Pattern[str]:
    """With `has_regex`, the parts of `text` in double braces are regular expressions."""
    pieces = re.split(r"\{\{(.*?)\}\}(?!\})", text) if has_regex else [text]
    if has_regex and "{{" in pieces[-1]:
        raise ParseError("a regular expression starts with {{, and has no }}", place)
    try:
        return re.compile(
            "".join(f"({x})" if k % 2 else re.escape(x) for k, x in enumerate(pieces))
        )
    except re.error as error:
        raise ParseError(f"this is not a regular expression: {error.msg}", place) from None
