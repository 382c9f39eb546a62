"""Compiled code on disk: whole modules, single kernels, and the runtime's own.

An entry is a digest and a pickle. The digest covers the key too, so a damaged entry or one under
another's name is a miss. Like the machine code in it, the pickle has to be trusted, so only the
user's private files are read. Nothing here ever raises: with a cache that cannot be used,
everything is compiled.
"""

import contextlib
import hashlib
import os
import pickle
import re
import stat
from collections.abc import Callable, Generator, Iterable
from contextvars import ContextVar
from functools import cache, partial
from pathlib import Path
from typing import Any, TypeVar

import platformdirs
import xdsl

from xhlo.dialects.types.blobs import PIECE

T = TypeVar("T")

CAPACITY = 1 << 30
"""Bytes. Before that is reached, the entries that were used longest ago are deleted."""

MOST_ENTRIES = 16384
"""Trimming looks at every entry, which takes a few milliseconds for each thousand."""

_SLACK = 1 / 16
"""The share of both bounds that trimming frees, and so the most that is written until the next."""

_PACKAGE = Path(__file__).parent.parent
_SOURCES = re.compile(r"\w+\.(py|json)")
_OUR_FILES = re.compile(r"[0-9a-f]{64}\.xhlo(\.\w+)?")

_folder = ContextVar[Path | None]("folder", default=None)
_written: dict[Path, float] = {}
"""The share of each folder that this process has filled since it last trimmed it."""

_lowered_by_users: set[type] = set()


def cache_folder() -> Path | None:
    """None if it would lie in a home folder, and the user has none."""
    try:
        named = os.environ.get("XHLO_CACHE_DIR") or platformdirs.user_cache_dir("xhlo")
        return Path(named).expanduser()
    except RuntimeError:
        return None


@contextlib.contextmanager
def caching(folder: Path | None) -> Generator[None]:
    """Has this thread keep what it compiles in `folder`. Outside, nothing is kept."""
    token = _folder.set(folder)
    try:
        yield
    finally:
        _folder.reset(token)


def lowered_by_user(op_classes: Iterable[type]) -> None:
    """Notes that the code for these ops is no longer ours alone to determine."""
    _lowered_by_users.update(op_classes)


def may_keep(op_classes: Iterable[type] = ()) -> bool:
    """Whether our own source, which all keys cover, says what code these ops get."""
    return all(map(is_ours, set(op_classes))) and not any(map(is_ours, _lowered_by_users))


def is_ours(definition: type | Callable[..., Any]) -> bool:
    return getattr(definition, "__module__", "").startswith(("xhlo.", "xdsl."))


class Entry:
    """The place of what `parts` and our own source code determine."""

    def __init__(self, folder: Path, parts: Iterable[str]) -> None:
        encoded = (part.encode(errors="surrogatepass") for part in parts)
        self._key = _digest([own_code(), *encoded])
        self._path = folder / f"{self._key.hex()}.xhlo"

    @staticmethod
    def of(parts: Iterable[str]) -> "Entry | None":
        """None unless this thread is `caching`."""
        return Entry(folder, parts) if (folder := _folder.get()) else None

    def read(self) -> Any:
        """None for a miss. What cannot be trusted is deleted, so that it is written again."""
        with contextlib.suppress(OSError):
            with open(self._path, "rb", opener=_open_without_waiting) as file:
                if _is_private(os.fstat(file.fileno())):
                    digest, contents = file.read(len(self._key)), file.read()
                    if digest == _digest([self._key, contents]):
                        self.touch()
                        return pickle.loads(contents)
            self._path.unlink()
        return None

    def touch(self) -> bool:
        """Marks it as used, if it is there."""
        with contextlib.suppress(OSError):
            os.utime(self._path)
            return True
        return False

    def write(self, value: object) -> None:
        contents, folder = pickle.dumps(value), self._path.parent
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
            share = max(len(contents) / CAPACITY, 1 / MOST_ENTRIES)
            _written[folder] = _written.get(folder, _SLACK) + share
            if _written[folder] > _SLACK:
                _written[folder] = 0
                _trim(folder)


def cached(parts: Iterable[str], make: Callable[[], T]) -> T:
    if (entry := Entry.of(parts)) is None:
        return make()
    if (value := entry.read()) is None:
        entry.write(value := make())
    return value


def digest_of(text: str) -> str:
    """What stands in a key for a text that may be huge. It is never copied whole."""
    pieces = (text[k : k + PIECE] for k in range(0, len(text), PIECE))
    return _digest(piece.encode(errors="surrogatepass") for piece in pieces).hex()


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
def own_code() -> bytes:
    """Changes with any edit to the compiler, so that nobody has to remember to raise a version."""
    parts = [str(xdsl.__version__).encode()]
    for folder, _, names in sorted(os.walk(_PACKAGE, followlinks=True)):
        for name in sorted(filter(_SOURCES.fullmatch, names)):
            with open(f"{folder}/{name}", "rb", buffering=0) as file:
                parts.append(file.read())
    return _digest(parts)


def _is_private(status: os.stat_result) -> bool:
    """An entry is code that we run, so nobody else may have had the chance to write it."""
    is_ours = status.st_uid == os.geteuid() and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)
    return is_ours and stat.S_ISREG(status.st_mode)


def _trim(folder: Path) -> None:
    """The drafts of writers that were killed count as entries, and so go in their turn."""
    found: list[tuple[int, int, str]] = []
    for entry in os.scandir(folder):
        # Another process may be trimming too.
        with contextlib.suppress(OSError):
            if _OUR_FILES.fullmatch(entry.name):
                found.append((entry.stat().st_mtime_ns, entry.stat().st_size, entry.path))
    kept = 0
    for number, (_, size, path) in enumerate(sorted(found, reverse=True)):
        kept += size
        if max(kept / CAPACITY, number / MOST_ENTRIES) >= 1 - _SLACK:
            with contextlib.suppress(OSError):
                os.unlink(path)
