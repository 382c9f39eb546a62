"""Tests of whether the text of a module fails, and in what way."""

import os
import shlex
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Generator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from xhlo.driver.reading import module_in, quoting
from xhlo.errors import ArgumentError, Error, Place
from xhlo.tools.checking.blame import require_match
from xhlo.tools.checking.check import Check
from xhlo.tools.checking.comparison import Comparison
from xhlo.tools.checking.failures import Failure, Fault
from xhlo.tools.checking.worker import Died, Worker
from xhlo.tools.entries import programs_in

_NOT_RUN = 126, 127
"""The statuses of a shell that could not start a command."""


class Verdict(NamedTuple):
    kind: str
    """Of the failure. It is empty if there is none."""
    message: str
    opcodes: str = ""
    is_changed: bool = False
    """Whether the passes did anything to the module."""
    is_tested: bool = True

    @property
    def symptom(self) -> tuple[str, str]:
        """Failures that share it most likely have one cause."""
        return self.kind, self.opcodes


Judge: TypeAlias = Callable[[str, float | None], Verdict]
"""Takes a text, and the seconds after which it is to give up."""

OUT_OF_TIME = Verdict("", "the test ran out of time", is_tested=False)


def failing_alike(judge: Judge, text: str, filename: str) -> tuple[Verdict, Callable[[str], bool]]:
    """The verdict on a text, and a test of whether another fails in the same way.

    Without that, a reduction would drift from the failure at hand to any other.
    """
    start = time.monotonic()
    first = judge(text, None)
    if not first.kind:
        raise ArgumentError(f"there is no failure to reduce:\n{first.message}", Place(filename))
    limit = 5 + 10 * (time.monotonic() - start)
    return first, lambda smaller: judge(smaller, limit).kind == first.kind


@contextmanager
def judging(check: Check, filename: str, detail: bool = False, **reading: Any) -> Generator[Judge]:
    """Compares as `hlo-run` does. With `detail`, it looks for the instruction or the kernel.

    The other keywords are those of `module_in`.
    """
    check = replace(check, options={"cache": False})

    def compare(text: str) -> Verdict:
        is_changed, message = False, ""
        try:
            with quoting(text, filename):
                for program in programs_in(module_in(text, filename, **reading)):
                    comparison = Comparison(check, program)
                    is_changed |= comparison.is_changed
                    require_match(comparison, detail=detail)
                    message = comparison.verdict()
        except Failure as failure:
            return Verdict(failure.kind, str(failure), failure.opcodes, True)
        except Error as error:
            return Verdict("", str(error), is_tested=False)
        except Exception as error:
            fault = Fault.of(error)
            return Verdict(fault.kind, f"error: xhlo crashes: {fault.text}")
        return Verdict("", message, is_changed=is_changed)

    with Worker(compare) as worker:
        yield partial(verdict_of, worker)


def verdict_of(worker: Worker[Verdict], text: str, limit: float | None) -> Verdict:
    try:
        return worker(text, limit)
    except TimeoutError:
        return OUT_OF_TIME
    except Died as death:
        return Verdict(str(death), f"error: the process ends: {death}")


@contextmanager
def judging_by(command: str, suffix: str) -> Generator[Judge]:
    """As for `mlir-reduce`, a module fails if the command's status is not 0.

    The name of a file with the module takes the place of `%s`, or else goes at the end.
    """
    if os.path.isfile(command):
        command = shlex.quote(os.path.abspath(command))
    script = command.replace("%s", '"$1"') if "%s" in command else f'{command} "$1"'

    def run(path: Path, text: str, limit: float | None) -> Verdict:
        path.write_text(text, "utf-8", "surrogateescape")
        line, pipes = ["sh", "-c", script, "sh", path], (subprocess.PIPE, subprocess.STDOUT)
        with subprocess.Popen(
            line, stdin=subprocess.DEVNULL, stdout=pipes[0], stderr=pipes[1], process_group=0
        ) as process:
            try:
                output = process.communicate(timeout=limit)[0].decode(errors="replace").strip()
            except subprocess.TimeoutExpired:
                return OUT_OF_TIME
            finally:
                if process.returncode is None:
                    with suppress(ProcessLookupError):
                        os.killpg(process.pid, signal.SIGKILL)
        if (status := process.returncode) in _NOT_RUN:
            raise ArgumentError(f"cannot run the test: {output}")
        return Verdict(str(status or ""), f"{output}\nthe test exits with status {status}".strip())

    with tempfile.TemporaryDirectory() as folder:
        yield partial(run, Path(folder, f"module{suffix}"))
