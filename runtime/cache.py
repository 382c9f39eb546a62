"""Compiled code on disk.

An entry is a digest and a pickled `Executable`. The digest covers the key too, so a damaged entry
or one under another's name is a miss. Like the machine code in it, the pickle has to be trusted,
so only the user's private files are read. Nothing here ever raises: with a cache that cannot be
used, everything is compiled.
"""

import contextlib
import hashlib
import os
import pickle
import re
import stat
from collections.abc import Iterable
from functools import cache, partial
from pathlib import Path

import platformdirs
import xdsl

from xhlo.runtime.executable import Executable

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
                return pickle.loads(contents)
        return None

    def write(self, executable: Executable) -> None:
        if sum(map(len, executable.constants)) > CAPACITY // 16:
            return
        contents, folder = pickle.dumps(executable), self._path.parent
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
