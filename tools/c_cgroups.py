"""The search of `runtime/cgroups.py` as native code, for a library, which has no Python."""

from collections.abc import Generator
from contextlib import contextmanager

from xhlo.lowering.llvm.libc import LibcFunction, character
from xhlo.lowering.llvm.text import Module, Value, integer
from xhlo.runtime.cgroups import CPU_QUOTAS, PROCESS, Setting


def core_limit_ir() -> str:
    """Defines `i64 @xhlo_core_limit(i64 cores)`: `cores`, or fewer if a CPU quota allows fewer."""
    code = LibcFunction(Module(), "xhlo_core_limit", "i64 @xhlo_core_limit(i64 %cores)")
    least = code.long(Value("i64", "%cores"))
    for setting in CPU_QUOTAS:
        with _each_group(code, setting) as group:
            cores = _cores_of(code, setting, group)
            code.store(code.intrinsic("umin", cores, code.load("i64", least, 8)), least, 8)
    code.line(f"ret {code.load('i64', least, 8)}")
    return str(code.module)


def _cores_of(code: LibcFunction, setting: Setting, group: Value) -> Value:
    """The quota over the period, rounded up. With no limit that is -1, the largest unsigned."""
    one = integer(1)
    numbers = [code.long(integer(-1)), code.long(one)]
    for k, name in enumerate(setting.files):
        with code.opened(code.format(f"%s/{name}", group)) as file:
            code.libc("i32", "fscanf", file, "%ld" * len(numbers[k:]), *numbers[k:])
    quota, period = (code.load("i64", number, 8) for number in numbers)
    whole = code.binary("udiv", code.binary("sub", quota, one), code.intrinsic("umax", period, one))
    return code.binary("add", whole, one)


@contextmanager
def _each_group(code: LibcFunction, setting: Setting) -> Generator[Value]:
    """Loops over the folders of this process's group, and of all visible groups above it."""
    with _each_path(code, setting) as path, _each_mount(code, setting) as (root, folder):
        length = code.libc("i64", "strlen", root)
        below = code.offset(path, "i8", length)
        with (
            code.unless(code.libc("i32", "strncmp", path, root, length)),
            code.unless(code.libc("ptr", "strstr", code.format("/%s", below), "/../")),
        ):
            rest = code.format("/%s", below)
            with code.loop() as leave_unless:
                leave_unless(slash := code.libc("ptr", "strrchr", rest, character("/")))
                code.end_at(slash)
                yield code.format("%s%s", folder, rest)


@contextmanager
def _each_path(code: LibcFunction, setting: Setting) -> Generator[Value]:
    """Takes `/jobs/7/` from a line such as `3:cpu,cpuacct:/jobs/7`."""
    with code.each_line(f"{PROCESS}/cgroup", "%*d%4095[^/]%4095[^\n]") as (controllers, path):
        code.replace(controllers, ":", ",")
        with code.when(code.libc("ptr", "strstr", controllers, f",{setting.controller},")):
            yield _with_slash(code, path)


@contextmanager
def _each_mount(code: LibcFunction, setting: Setting) -> Generator[tuple[Value, Value]]:
    """The group at the top of a mount, and the folder in which that appears."""
    line = "%*s %*s %*s %4095s %4095s%4095[^\n]%*[^\n]"
    with (
        code.each_line(f"{PROCESS}/mountinfo", line) as (root, folder, rest),
        code.when(code.libc("ptr", "strstr", rest, f" - {setting.filesystem} ")),
    ):
        yield _with_slash(code, _unescape(code, root)), _unescape(code, folder)


def _with_slash(code: LibcFunction, path: Value) -> Value:
    """With one slash at the end of each, /jobs/7/ starts with /jobs/ and not with /job/."""
    is_longer = code.is_true(code.libc("i32", "strcmp", path, "/"))
    return code.select(is_longer, code.format("%s/", path), path)


def _unescape(code: LibcFunction, path: Value) -> Value:
    r"""Turns each `\040` into its byte, in place."""
    with code.each_place_of(path, "\\") as backslash:
        rest = code.text()
        code.libc("i32", "sscanf", backslash, "\\%3hho%4095s", backslash, rest)
        code.libc("ptr", "strcpy", code.offset(backslash, "i8", integer(1)), rest)
    return path
