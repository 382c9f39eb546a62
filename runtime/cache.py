"""Compiled code on disk.

An entry is a digest, a line of JSON, and the code and constants as raw bytes. The digest covers the
key too, so a damaged entry or one under another's name is a miss. Nothing here ever raises: with a
cache that cannot be used, everything is compiled.
"""

import contextlib
import hashlib
import io
import json
import os
import re
import stat
from collections.abc import Iterable
from dataclasses import astuple
from functools import cache, partial
from pathlib import Path
from typing import Any

import platformdirs
import xdsl

from xhlo.runtime.abi import Array, Extern
from xhlo.runtime.executable import Executable
from xhlo.runtime.signature import Signature

CAPACITY = 1 << 30
"""Bytes. Beyond it, the entries that were used longest ago are deleted."""

MOST_ENTRIES = 4096
"""Every write looks at every entry, which takes a few milliseconds for each thousand."""

_PACKAGE = Path(__file__).parent.parent
_SOURCES = re.compile(r"\w+\.(py|json)")
_OUR_FILES = re.compile(r"[0-9a-f]{64}\.xhlo(\.\w+)?")


def cache_folder() -> Path | None:
    """None if it would lie in a home folder, and the user has none."""
    try:
        named = os.environ.get("XHLO_CACHE_DIR") or platformdirs.user_cache_dir("xhlo")
        return Path(named).expanduser()
    except RuntimeError:
        return None


class Entry:
    """The place in `folder` of the executable that `parts` and our own source code determine."""

    def __init__(self, folder: Path, *parts: str) -> None:
        encoded = (part.encode(errors="surrogatepass") for part in parts)
        self._key = _digest([_own_code(), *encoded])
        self._path = folder / f"{self._key.hex()}.xhlo"

    def read(self) -> Executable | None:
        with contextlib.suppress(OSError):
            with open(self._path, "rb", opener=_open_without_waiting) as file:
                if not _is_private(os.fstat(file.fileno())):
                    return None
                digest, contents = file.read(len(self._key)), file.read()
            if digest == _digest([self._key, contents]):
                with contextlib.suppress(OSError):
                    os.utime(self._path)
                return _decode(contents)
        return None

    def write(self, executable: Executable) -> None:
        if sum(map(len, executable.constants)) > CAPACITY // 16:
            return
        contents, folder = _encode(executable), self._path.parent
        with contextlib.suppress(OSError):
            folder.mkdir(0o700, parents=True, exist_ok=True)
            # Not by `tempfile`, which has a lock that the child of a fork could find taken.
            draft = Path(f"{self._path}.{os.urandom(8).hex()}")
            try:
                with open(draft, "xb", opener=partial(os.open, mode=0o600)) as file:
                    file.writelines([_digest([self._key, contents]), contents])
                os.replace(draft, self._path)
            finally:
                draft.unlink(missing_ok=True)
            _trim(folder)


def _open_without_waiting(path: str, flags: int) -> int:
    """A pipe in the place of an entry would otherwise make us wait for ever."""
    return os.open(path, flags | os.O_NONBLOCK)


def _digest(parts: Iterable[bytes]) -> bytes:
    hasher = hashlib.sha256()
    for part in parts:
        hasher.update(b"%d:" % len(part))
        hasher.update(part)
    return hasher.digest()


@cache
def _own_code() -> bytes:
    """Changes with any edit to the compiler, so that nobody has to remember to raise a version."""
    walk = os.walk(_PACKAGE, followlinks=True)
    files = [Path(root, n) for root, _, names in walk for n in names if _SOURCES.fullmatch(n)]
    return _digest([str(xdsl.__version__).encode(), *map(Path.read_bytes, sorted(files))])


def _is_private(status: os.stat_result) -> bool:
    """An entry is code that we run, so nobody else may have had the chance to write it."""
    is_ours = status.st_uid == os.geteuid() and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)
    return is_ours and stat.S_ISREG(status.st_mode)


def _trim(folder: Path) -> None:
    entries = [entry for entry in os.scandir(folder) if _OUR_FILES.fullmatch(entry.name)]
    entries.sort(key=lambda entry: entry.stat().st_mtime_ns, reverse=True)
    kept = 0
    for number, entry in enumerate(entries):
        kept += entry.stat().st_size
        if kept > CAPACITY or number >= MOST_ENTRIES:
            with contextlib.suppress(OSError):
                os.unlink(entry.path)


def _encode(executable: Executable) -> bytes:
    signature = executable.signature
    blobs = [executable.host_code, executable.device_code, *executable.constants]
    header = {
        "signature": [signature.parameters, signature.result, signature.donated],
        "blobs": [len(blob) for blob in blobs],
        "arena_bytes": executable.arena_bytes,
        "externs": [list(vars(call).values()) for call in executable.externs],
        "has_loops": executable.has_loops,
        "is_brief": executable.is_brief,
    }
    line = json.dumps(header, default=lambda array: {"array": astuple(array)})
    return b"".join([line.encode(), b"\n", *blobs])


def _decode(contents: bytes) -> Executable:
    stream = io.BytesIO(contents)
    header = json.loads(stream.readline())
    host_code, device_code, *constants = map(stream.read, header["blobs"])
    return Executable(
        Signature(*_restore(header["signature"])),
        host_code,
        device_code,
        header["arena_bytes"],
        tuple(constants),
        tuple(Extern(*fields) for fields in _restore(header["externs"])),
        header["has_loops"],
        header["is_brief"],
    )


def _restore(value: Any) -> Any:
    """JSON's lists as tuples, and its objects as arrays."""
    if type(value) is dict:
        return Array(*_restore(value["array"]))
    return tuple(map(_restore, value)) if type(value) is list else value  # pyright: ignore
