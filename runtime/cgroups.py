"""The limits that Linux's control groups put on this process, as in a container or a batch job.

A group is a folder, and its limits bind all groups below it. Version 2 has one tree of groups, and
version 1 a tree for each controller; a machine may use both. /proc/self/cgroup names our group in
each tree, and /proc/self/mountinfo says which part of the tree can be seen, and where.
"""

import math
import os
import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import NamedTuple

PROCESS = Path("/proc/self")


class Setting(NamedTuple):
    """Where one version of control groups keeps a limit."""

    filesystem: str
    controller: str
    """As /proc/self/cgroup lists it: with no name in version 2."""
    files: tuple[str, ...]


CPU_QUOTAS = (
    Setting("cgroup2", "", ("cpu.max",)),
    Setting("cgroup", "cpu", ("cpu.cfs_quota_us", "cpu.cfs_period_us")),
)
"""The files hold two numbers: the processor time that a group gets, and in what period."""

_MEMORY_LIMITS = (
    Setting("cgroup2", "", ("memory.max",)),
    Setting("cgroup", "memory", ("memory.limit_in_bytes",)),
)

_INHERITED_MEMORY_LIMIT = Setting("cgroup", "memory", ("memory.stat",))
"""Version 1 also tells the limit of the groups above a container, which cannot be seen from it."""


def core_limits() -> list[int]:
    quotas = _find(r"^([1-9]\d*)\s+([1-9]\d*)$", *CPU_QUOTAS)
    return [math.ceil(int(match[1]) / int(match[2])) for match in quotas]


def memory_limits() -> list[int]:
    own = _find(r"^(\d+)$", *_MEMORY_LIMITS)
    inherited = _find(r"^hierarchical_memory_limit (\d+)$", _INHERITED_MEMORY_LIMIT)
    return [int(match[1]) for match in (*own, *inherited)]


def _find(pattern: str, *settings: Setting) -> Iterator[re.Match[str]]:
    """`pattern` in the files of each group. One with no limit has `max` or -1 there, or no file."""
    for setting in settings:
        for group in _groups(setting):
            text = " ".join(_read(group / name) for name in setting.files)
            yield from re.finditer(pattern, text, re.MULTILINE)


def _groups(setting: Setting) -> Iterator[Path]:
    """The folders of this process's group, and of all visible groups above it."""
    memberships = re.findall(r"^\d+:(.*?):(.*)", _read(PROCESS / "cgroup"), re.MULTILINE)
    paths = [PurePosixPath(p) for names, p in memberships if setting.controller in names.split(",")]
    for root, folder in _mounts(setting.filesystem):
        for below in (path.relative_to(root) for path in paths if path.is_relative_to(root)):
            # A process that was moved out of its cgroup namespace has a path that climbs.
            if ".." not in below.parts:
                yield from (Path(folder, group) for group in (below, *below.parents))


def _mounts(filesystem: str) -> list[tuple[str, str]]:
    """For each mount, the group at its top and the folder in which that appears."""

    def unescape(path: str) -> str:
        return re.sub(r"\\([0-7]{3})", lambda octal: chr(int(octal[1], 8)), path)

    line = rf"^\S+ \S+ \S+ (\S+) (\S+) .* - {filesystem} "
    mounts = re.findall(line, _read(PROCESS / "mountinfo"), re.MULTILINE)
    return [(unescape(root), unescape(folder)) for root, folder in mounts]


def _read(file: Path) -> str:
    try:
        return os.fsdecode(file.read_bytes()).strip()
    except OSError:
        return ""
