"""The search of `runtime/cgroups.py` as native code, for a library, which has no Python."""

from typing import cast

from xhlo.runtime.cgroups import CPU_QUOTAS, PROCESS
from xhlo.runtime.language.definitions import address_of, native
from xhlo.runtime.language.layouts import Address, Byte, Items, Struct
from xhlo.runtime.native.libraries import libc

_V2, _V1 = CPU_QUOTAS
(_V2_QUOTA,), (_V1_QUOTA, _V1_PERIOD) = _V2.files, _V1.files
_MEMBERSHIPS, _MOUNTS = f"{PROCESS}/cgroup", f"{PROCESS}/mountinfo"
_SLASH, _COMMA = b"/,"

_LONGEST_PATH = 4096


class _Text(Struct):
    _size_ = _LONGEST_PATH


class _Setting(Struct):
    filesystem: object
    controller: object
    quota_file: object
    period_file: object
    """Null if the period follows the quota in its file."""


class _Quota(Struct):
    time: int
    period: int


@native
def core_limit(cores: int) -> int:
    """`cores`, or fewer if a CPU quota allows fewer."""
    least = _in_groups(_Setting(_V2.filesystem, _V2.controller, _V2_QUOTA), cores)
    return _in_groups(_Setting(_V1.filesystem, _V1.controller, _V1_QUOTA, _V1_PERIOD), least)


@native
def _in_groups(setting: _Setting, cores: int) -> int:
    """Looks at the group of each line such as `3:cpu,cpuacct:/jobs/7` that has the controller."""
    least, controllers, path, wanted = cores, _Text(), _Text(), _Text()
    libc.snprintf(wanted, _LONGEST_PATH, ",%s,", setting.controller)
    if file := libc.fopen(_MEMBERSHIPS, "re"):
        while libc.fscanf(file, "%*d%4095[^/]%4094[^\n]", controllers, path) == 2:
            while colon := libc.strstr(controllers, ":"):
                cast(Items[Byte], colon)[0] = _COMMA
            if libc.strstr(controllers, wanted):
                least = _in_mounts(setting, _with_slash(path), least)
        libc.fclose(file)
    return least


@native
def _in_mounts(setting: _Setting, path: Address, cores: int) -> int:
    """Looks at the group `path`, and at all above it, in each mount that shows it."""
    least, root, folder, rest, wanted, below = cores, _Text(), _Text(), _Text(), _Text(), _Text()
    libc.snprintf(wanted, _LONGEST_PATH, " - %s ", setting.filesystem)
    if file := libc.fopen(_MOUNTS, "re"):
        line = "%*s %*s %*s %4094s %4095s%4095[^\n]%*[^\n]"
        while libc.fscanf(file, line, root, folder, rest) == 3:
            _unescape(root)
            _unescape(folder)
            length = libc.strlen(_with_slash(root))
            if not libc.strstr(rest, wanted) or libc.strncmp(path, root, length):
                continue
            libc.snprintf(below, _LONGEST_PATH, "/%s", path + length)
            # A process that was moved out of its cgroup namespace has a path that climbs.
            if libc.strstr(below, "/../"):
                continue
            while slash := libc.strrchr(below, _SLASH):
                cast(Items[Byte], slash)[0] = 0
                least = _in_group(setting, folder, below, least)
        libc.fclose(file)
    return least


@native
def _in_group(setting: _Setting, folder: _Text, group: _Text, cores: int) -> int:
    """With no limit, the quota is `max` or -1, or there is no file."""
    quota = _Quota(-1, 1)
    period = address_of(quota.period)
    _read(folder, group, setting.quota_file, address_of(quota.time), period)
    if setting.period_file:
        _read(folder, group, setting.period_file, period, period)
    return min(cores, (quota.time - 1) // max(quota.period, 1) + 1) if quota.time > 0 else cores


@native
def _read(folder: _Text, group: _Text, name: object, first: Address, second: Address) -> None:
    """Reads the one or two numbers of a file."""
    libc.snprintf(path := _Text(), _LONGEST_PATH, "%s%s/%s", folder, group, name)
    if file := libc.fopen(path, "re"):
        libc.fscanf(file, "%ld%ld", first, second)
        libc.fclose(file)


@native
def _with_slash(path: _Text) -> Address:
    """With one slash at the end of each, /jobs/7/ starts with /jobs/ and not with /job/."""
    if libc.strlen(path) > 1:
        libc.strcpy(cast(Address, path) + libc.strlen(path), "/")
    return cast(Address, path)


@native
def _unescape(path: _Text) -> None:
    r"""Turns each `\040` into its byte, in place."""
    place = cast(Address, path)
    while place := libc.strstr(place, "\\"):
        libc.sscanf(place, "\\%3hho%4095s", place, rest := _Text())
        place = libc.strcpy(place + 1, rest)
