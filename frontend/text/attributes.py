"""How the settings of each op are spelled as attributes in HLO text, in both directions.

A setting that is not listed in `_SPECIAL` has its own name, and the plain spelling of its type.
"""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, TypeAlias

from xhlo.dialects import hlo
from xhlo.dialects.types.arrays import Dims
from xhlo.frontend.text.scanner import Scanner, token

Settings: TypeAlias = Mapping[str, Any]


@dataclass(frozen=True)
class Spelling:
    """One attribute, which holds the listed `settings` of an op."""

    settings: tuple[str, ...]
    read: Callable[[Scanner], Settings] | None
    write: Callable[[Settings], str]
    """Gives nothing if the attribute is to be left out."""


def braced(values: Iterable[object]) -> str:
    return f"{{{','.join(map(str, values))}}}"


def quoted(text: str) -> str:
    data = text.encode(errors="surrogateescape")
    escaped = data.replace(b"\\", b"\\\\").replace(b'"', b'\\"')
    plain = (chr(b) if 32 <= b < 127 else f"\\{b:03o}" for b in escaped)
    return f'"{"".join(plain)}"'


def _one(setting: str, read: Callable[[Scanner], Any], write: Callable[[Any], str]) -> Spelling:
    return Spelling((setting,), lambda s: {setting: read(s)}, lambda op: write(op[setting]))


def _unwritten(value: object) -> str:
    return ""


def _choice(setting: str, words: Mapping[str, Any]) -> Spelling:
    """The first word for a value is the one that is printed."""
    pattern = token(rf"(?i:({'|'.join(filter(None, words))}))\b")
    values = {word.lower(): value for word, value in words.items()}
    what = f"one of {', '.join(filter(None, words))}"
    return _one(
        setting,
        lambda scanner: values[scanner.read(pattern, what)[1].lower()],
        lambda value: next(word for word in words if words[word] == value),
    )


def _plain(setting: str, kind: Any) -> Spelling:
    if kind is bool:
        return _one(setting, Scanner.boolean, lambda flag: str(flag).lower())
    if kind == Dims:
        return _one(setting, Scanner.integers, braced)
    return _one(
        setting, {int: Scanner.integer, float: Scanner.number, str: Scanner.name}[kind], str
    )


def read_dimension(scanner: Scanner) -> int:
    """The `dimensions` of an opcode that takes just one: `{2}`."""
    start, listed = scanner.offset, scanner.integers()
    return listed[0] if len(listed) == 1 else scanner.fail("dimensions must have one entry", start)


def _read_slice(scanner: Scanner) -> Settings:
    def span() -> Dims:
        scanner.expect("[")
        start = scanner.integer()
        scanner.expect(":")
        limit = scanner.integer()
        stride = scanner.integer() if scanner.accept(":") else 1
        scanner.expect("]")
        return start, limit, stride

    spans = scanner.listed(span)
    return {name: tuple(each[k] for each in spans) for k, name in enumerate(_SLICE)}


def _write_slice(op: Settings) -> str:
    spans = zip(op["starts"], op["limits"], op["strides"], strict=True)
    return f"{{{', '.join(f'[{start}:{limit}:{stride}]' for start, limit, stride in spans)}}}"


def _grid(least: int, most: int) -> re.Pattern[str]:
    """Groups of numbers such as `0_1x2_3`: one group for each dimension."""
    group = rf"-?\d{{1,19}}(?:_-?\d{{1,19}}){{{least - 1},{most - 1}}}"
    return token(rf"({group}(?:x{group})*)(?![\w.])")


_SIZES, _EDGES, _PADDINGS = _grid(1, 1), _grid(2, 2), _grid(2, 3)


def _read_grid(scanner: Scanner, pattern: re.Pattern[str], names: tuple[str, ...]) -> Settings:
    example = "x".join(["_".join("1" * len(names))] * 2)
    groups = scanner.read(pattern, f"numbers such as {example}")[1].split("x")
    rows = [[*map(int, group.split("_")), 0] for group in groups]
    return {name: tuple(row[k] for row in rows) for k, name in enumerate(names)}


def _write_grid(op: Settings, names: tuple[str, ...]) -> str:
    rows = zip(*(op[name] for name in names), strict=True)
    return "x".join("_".join(map(str, row)) for row in rows)


_SLICE = ("starts", "limits", "strides")
_PADDING = ("low", "high", "interior")
_WINDOW_FIELDS = {
    "size": ("window",),
    "stride": ("strides",),
    "pad": ("low", "high"),
    "lhs_dilate": ("base_dilations",),
    "rhs_dilate": ("window_dilations",),
    "rhs_reversal": ("reversed",),
}
_WINDOW = tuple(name for names in _WINDOW_FIELDS.values() for name in names)
_WINDOW_DEFAULTS = {"strides": 1, "low": 0, "high": 0, "base_dilations": 1, "window_dilations": 1}
_WINDOW_FIELD = token(rf"({'|'.join(_WINDOW_FIELDS)})\s*=")


def _read_window(scanner: Scanner) -> Settings:
    given: dict[str, Dims] = {}
    scanner.expect("{")
    while not scanner.accept("}"):
        names = _WINDOW_FIELDS[scanner.read(_WINDOW_FIELD, "a field of a window or '}'")[1]]
        given |= _read_grid(scanner, _SIZES if len(names) == 1 else _EDGES, names)
    rank = len(given.get("window", ()))
    flipped = tuple(d for d, flag in enumerate(given.pop("reversed", ())) if flag)
    defaults = {"window": ()} | {name: (value,) * rank for name, value in _WINDOW_DEFAULTS.items()}
    return defaults | given | ({"reversed": flipped} if flipped else {})


def _write_window(op: Settings) -> str:
    flags = [int(d in op.get("reversed", ())) for d in range(len(op["window"]))]
    op, defaults = {**op, "reversed": flags}, _WINDOW_DEFAULTS | {"reversed": 0}
    fields = [
        f"{field}={_write_grid(op, names)}"
        for field, names in _WINDOW_FIELDS.items()
        if any(value != defaults.get(name) for name in names for value in op[name])
    ]
    return f"{{{' '.join(fields)}}}"


_LABELS = token(r"([bf\d]+)_([io\d]+)->([bf\d]+)")
_LETTERS = {"lhs_dims": "bf", "rhs_dims": "oi", "result_dims": "bf"}


def _read_labels(scanner: Scanner) -> Settings:
    found = scanner.read(_LABELS, "labels such as b01f_01io->b01f")
    settings: dict[str, Dims] = {}
    for (name, letters), labels in zip(_LETTERS.items(), found.groups(), strict=True):
        order = letters + "0123456789"[: max(len(labels) - 2, 0)]
        if sorted(labels) != sorted(order):
            scanner.fail(f"{labels} must hold each of {order} once", at=found.start())
        settings[name] = tuple(map(labels.index, order))
    return settings


def _write_labels(op: Settings) -> str:
    lhs, rhs, result = (
        "".join(f"{letters}0123456789"[op[name].index(d)] for d in range(len(op[name])))
        for name, letters in _LETTERS.items()
    )
    return f"{lhs}_{rhs}->{result}"


def _prefixed(setting: str, *values: str) -> Spelling:
    return _choice(setting, {f"rng_{value}": value for value in values})


def _request(setting: str, write: Callable[[Any], str]) -> Spelling:
    """An attribute that `rules/requests.py` reads, since it may change what the op becomes."""
    return Spelling((setting,), None, lambda op: write(op[setting]))


_DIMENSION = {"dimensions": _one("dimension", read_dimension, lambda d: braced((d,)))}
_WINDOWED = {"window": Spelling(_WINDOW, _read_window, _write_window)}
_REQUESTS = {
    "operand_precision": _request("precision", lambda levels: braced(levels) if levels else ""),
    "algorithm": _request("algorithm", str),
}
_ORDERS = {"": False, "TOTALORDER": True, "FLOAT": False, "SIGNED": False, "UNSIGNED": False}

_SPECIAL: dict[type[hlo.HloOp], dict[str, Spelling]] = {
    hlo.CompareOp: {
        "type": _choice("total_order", _ORDERS),
        # Newer versions of XLA print this instead. Older ones do not read it.
        "order": replace(
            _choice("total_order", {"TOTAL": True, "PARTIAL": False}), write=_unwritten
        ),
    },
    hlo.ConcatenateOp: _DIMENSION,
    hlo.ConvolutionOp: {
        **_WINDOWED,
        **_REQUESTS,
        "dim_labels": Spelling(tuple(_LETTERS), _read_labels, _write_labels),
    },
    hlo.DotOp: _REQUESTS,
    hlo.DynamicSliceOp: {"dynamic_slice_sizes": _plain("sizes", Dims)},
    hlo.GetDimensionSizeOp: _DIMENSION,
    hlo.PadOp: {
        "padding": Spelling(
            _PADDING,
            lambda scanner: _read_grid(scanner, _PADDINGS, _PADDING),
            lambda op: _write_grid(op, _PADDING),
        )
    },
    hlo.PartitionIdOp: {"home": _one("home", Scanner.integer, _unwritten)},
    hlo.ReduceWindowOp: _WINDOWED,
    hlo.RngBitGeneratorOp: {"algorithm": _prefixed("algorithm", "default", "three_fry", "philox")},
    hlo.RngOp: {"distribution": _prefixed("distribution", "uniform", "normal")},
    hlo.SelectAndScatterOp: _WINDOWED,
    hlo.SetDimensionSizeOp: _DIMENSION,
    hlo.SliceOp: {"slice": Spelling(_SLICE, _read_slice, _write_slice)},
    hlo.SortOp: _DIMENSION,
}


@cache
def spellings_of(op: type[hlo.HloOp]) -> dict[str, Spelling]:
    """The attributes of an op, by name."""
    special = _SPECIAL.get(op, {})
    covered = {name for spelling in special.values() for name in spelling.settings}
    declared = op.declared_settings().items()
    return special | {
        name: _plain(name, kind) for name, (kind, _) in declared if name not in covered
    }


@cache
def required_of(op: type[hlo.HloOp]) -> set[str]:
    """The attributes that cannot be left out. Only a broadcast may have no `dimensions`."""
    needed = {name for name, (_, default) in op.declared_settings().items() if default is None}
    if op is not hlo.BroadcastOp:
        needed.add("dimensions")
    return {name for name, spelling in spellings_of(op).items() if needed & {*spelling.settings}}
