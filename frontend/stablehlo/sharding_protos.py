"""TensorFlow writes a sharding as the bytes of XLA's message `OpSharding`."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import islice

_TYPE, _TILES, _DEVICES, _ITEMS, _IS_PARTIAL, _SUBGROUPS, _IOTA, _ORDER = 1, 3, 4, 5, 6, 8, 9, 10
_TYPES = "replicated", "maximal", "tuple", "devices", "manual", "unknown"


def spelled(message: str) -> str:
    """The sharding as HLO text has it, or nothing if the message is malformed."""
    try:
        return _spelled(message.encode(errors="surrogateescape"))
    except (StopIteration, IndexError, RecursionError):
        return ""


def _integers(data: Iterator[int]) -> Iterator[int]:
    number = shift = 0
    for byte in data:
        number, shift = number | (byte & 127) << shift, shift + 7
        if byte < 128 or shift > 63:
            yield number
            number = shift = 0


def _spelled(message: bytes) -> str:
    fields, items = defaultdict[int, list[int]](list), list[str]()
    integers = _integers(data := iter(message))
    for key in integers:
        field, number = key >> 3, next(integers)
        packed = bytes(islice(data, min(number, len(message)))) if key & 7 else None
        if field == _ITEMS:
            items.append(_spelled(packed or b""))
        else:
            fields[field] += [number] if packed is None else _integers(iter(packed))
    tiles, devices, iota, order = (
        ",".join(map(str, fields[field])) for field in (_TILES, _DEVICES, _IOTA, _ORDER)
    )
    match _TYPES[sum(fields[_TYPE])]:
        case "tuple":
            return f"{{{', '.join(items)}}}"
        case "maximal":
            return f"{{maximal device={devices}}}"
        case "devices":
            groups = ", ".join(_TYPES[k] for k in fields[_SUBGROUPS])
            last = " last_tile_dim_replicate" * any(fields[_IS_PARTIAL])
            last = f" last_tile_dims={{{groups}}}" if groups else last
            return f"{{devices=[{tiles}]{devices or f'<=[{iota}]T({order})'}{last}}}"
        case word:
            return f"{{{word}}}"
