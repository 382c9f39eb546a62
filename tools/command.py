"""What the commands share: their flags for the target, their input, output and exit."""

import argparse
import io
import os
import re
import stat
import sys
import tempfile
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

from xhlo.driver.pass_names import HOMES, passes_named
from xhlo.driver.reading import read
from xhlo.driver.stages import collector_paused
from xhlo.driver.xla_passes import COUNTERPARTS
from xhlo.errors import ArgumentError, Error, Place
from xhlo.frontend import FORMATS
from xhlo.frontend.files import decode

T = TypeVar("T")

_INTERRUPTED, _PIPE_CLOSED = 130, 141
"""The statuses that a shell reports for SIGINT and SIGPIPE."""


def parser_for(name: str, description: str | None, plural: bool = False) -> argparse.ArgumentParser:
    """A `plural` command takes several modules, and has its own `--cpu` for several processors."""
    parser = argparse.ArgumentParser(
        name,
        usage="%(prog)s [flags] [input]; --help lists the flags",
        description=description,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    add = parser.add_argument
    count, default = ("*", ["-"]) if plural else ("?", "-")
    add("input", nargs=count, default=default, help="a module, or - for standard input (default)")
    add("--version", action=_Version, nargs=0, help="print the versions of xhlo, xDSL and llvmlite")
    add("--format", "--input_format", choices=FORMATS, help="of the input (default: by content)")
    if not plural:
        add("--cpu", help="LLVM's name of the processor, such as x86-64-v3 (default: this one)")
    add_switch(parser, "--fast-math", "allow cheaper functions and rewrites that change values")
    add_switch(parser, "--keep-fusions", "do not fuse an optimised dump again")
    return parser


def add_shapes(parser: argparse.ArgumentParser, action: str = "store") -> None:
    parser.add_argument(
        "--shapes",
        action=action,
        help="for symbolic sizes: the shapes of parameters, or the values of those that are "
        "sizes, as in 0=8x128,2=4; a bare number stands for all that are left",
    )


def add_passes(parser: argparse.ArgumentParser, help: str) -> None:
    add_list(parser, "--passes -p --pass-pipeline", passes_named, help)


def add_list(
    parser: argparse.ArgumentParser, names: str, read: Callable[[str], Iterable[object]], help: str
) -> None:
    """A flag whose lists are joined if it is repeated."""
    parser.add_argument(
        *names.split(), type=flag_type(read), action="extend", default=[], metavar="A,B", help=help
    )


def add_switch(parser: argparse.ArgumentParser, names: str, help: str) -> None:
    """The first of the `names` is that of its attribute."""
    parser.add_argument(*names.split(), action="store_true", help=help)


class _Version(argparse.Action):
    """argparse's own action would look the versions up at every start."""

    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> None:
        from importlib.metadata import version

        libraries = f"xDSL {version('xdsl')} and llvmlite {version('llvmlite')}"
        print(f"{parser.prog} (xhlo) {version('xhlo')}, with {libraries}")
        parser.exit()


def parse_flags(parser: argparse.ArgumentParser) -> argparse.Namespace:
    """Takes flags as XLA's and MLIR's tools do: `-mlir-timing`, `--fast_math=true`, `--cse`."""
    actions = parser._option_string_actions  # pyright: ignore[reportPrivateUsage]
    flags = {_bare(flag): flag for flag in actions if flag.startswith("--")}

    def plain(word: str) -> list[str]:
        name, equals, value = word.partition("=")
        if not name.startswith("-"):
            return [word]
        if (own := name.lstrip("-")) in HOMES or own in COUNTERPARTS:
            return [f"--passes={own}{{{value}}}" if value else f"--passes={own}"]
        if not (flag := flags.get(_bare(name))):
            return [word]
        spellings = {"true": [flag], "1": [flag], "false": [], "0": []}
        word = flag + equals + value
        return spellings.get(value.lower(), [word]) if actions[flag].nargs == 0 else [word]

    words = sys.argv[1:]
    end = words.index("--") if "--" in words else len(words)
    words[:end] = [part for word in words[:end] for part in plain(word)]
    with collector_paused():  # To read a list of passes is to import them.
        return parser.parse_args(words)


def _bare(flag: str) -> str:
    return flag.lstrip("-").replace("_", "-").removeprefix("mlir-")


@contextmanager
def checking_flags(parser: argparse.ArgumentParser) -> Generator[None]:
    """Makes an error in here one of usage, with status 2."""
    try:
        yield
    except Error as error:
        parser.error(error.message)


def flag_type(read: Callable[[str], T]) -> Callable[[str], T]:
    """`read` as argparse's `type`, so that its errors name the flag."""

    def convert(text: str) -> T:
        try:
            return read(text)
        except Error as error:
            raise argparse.ArgumentTypeError(error.message) from None

    return convert


def exit_status(action: Callable[[], bool]) -> int:
    """Runs the body of a command, which says whether all went well."""
    _mend_streams()
    try:
        succeeded = action()
        sys.stdout.flush()
    except Error as error:
        print(error, file=sys.stderr)
        return 1
    except MemoryError:
        print("error: out of memory", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return _INTERRUPTED
    except OSError as error:
        # Or Python would try to write the rest, and complain once more, as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if isinstance(error, BrokenPipeError):
            return _PIPE_CLOSED
        print(f"error: {error}", file=sys.stderr)
        return 1
    return 0 if succeeded else 1


def report(error: Error) -> None:
    """Prints an error after which a command goes on, in its place among the output."""
    sys.stdout.flush()
    print(error, file=sys.stderr, flush=True)


def _mend_streams() -> None:
    """A stream may have been closed, and a name may have characters that its encoding lacks."""
    for name in "stdin", "stdout", "stderr":
        if getattr(sys, name) is None:
            setattr(sys, name, os.fdopen(os.open(os.devnull, os.O_RDWR), "r+", closefd=False))
    if isinstance(stdout := sys.stdout, io.TextIOWrapper):
        stdout.reconfigure(errors="backslashreplace")


def read_input(name: str) -> tuple[str, str]:
    """The text of a file or of standard input, and the name that messages give it."""
    if name == "-":
        return decode(sys.stdin.buffer.read(), "<stdin>"), "<stdin>"
    return read(Path(name))


def parts_of(text: str) -> Iterator[str]:
    """The modules between lines of `// -----`.

    Each starts with empty lines, so that errors give its lines' numbers in the file.
    """
    lines = 0
    for part in re.split(r"(?m)^[ \t/]*// -----[ \t]*$", text):
        yield "\n" * lines + part
        lines += part.count("\n")


def has_only_comments(part: str) -> bool:
    return bool(re.fullmatch(r"(?:\s|//.*)*+", part))


@contextmanager
def replacing(path: Path) -> Generator[Path]:
    """A file to write in place of `path`, which stays as it was unless all goes well."""
    try:
        mode = _mode_of(path)
        # A device or a pipe has no contents to keep, and must not be replaced by a file.
        if mode is not None and not stat.S_ISREG(mode):
            yield path
            return
        real = path.resolve()
        with tempfile.TemporaryDirectory(dir=real.parent, prefix=".xhlo") as folder:
            yield (draft := Path(folder, path.name))
            if mode is not None:
                draft.chmod(stat.S_IMODE(mode))
            draft.replace(real)
    except OSError as error:
        raise ArgumentError(f"cannot write it: {reason_of(error)}", Place(str(path))) from None


def _mode_of(path: Path) -> int | None:
    try:
        return path.stat().st_mode
    except FileNotFoundError:
        return None


def reason_of(error: OSError) -> str:
    """Those that NumPy raises have no number."""
    return error.strerror or str(error)
