"""`--xla_dump_to`: writes a module's way through the compiler to files, named as XLA names them."""

import re
from collections.abc import Generator, Sequence
from contextlib import contextmanager
from itertools import count
from pathlib import Path

from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from xhlo import frontend
from xhlo.errors import ArgumentError, Error, Place
from xhlo.machine.target import Target
from xhlo.tools.command import reason_of
from xhlo.tools.listings import buffer_assignment, code_listing, printed
from xhlo.tools.watching import Watcher


class Dumps(Watcher):
    """Those of one module. With the `folder` "-", they are printed."""

    def __init__(self, folder: str, pass_pattern: re.Pattern[str] | None, filename: str) -> None:
        self.folder, self.pass_pattern, self.filename = folder, pass_pattern, filename
        self.prefix, self.platform, self.steps = "", "", count()
        self.upcoming: list[str] = []
        self.has_optimized = False

    def begin(self, passes: Sequence[ModulePass], module: ModuleOp) -> None:
        self._start(module)
        self.upcoming = [step.name for step in passes]
        self._between("pipeline-start", module)

    @contextmanager
    def around(self, step: ModulePass, module: ModuleOp) -> Generator[None]:
        # As in XLA, this one pattern leaves out the passes that change nothing.
        only_changes = self.pass_pattern and self.pass_pattern.pattern == ".*"
        earlier = printed(module) if only_changes else None
        yield
        del self.upcoming[0]
        if earlier is None or earlier != printed(module):
            self._between(step.name, module)

    def reach(self, stage: str, module: ModuleOp) -> None:
        if stage == "fused":
            self._write_optimized(module)
        if stage == "buffers":
            suffix = f"{self.platform}_after_optimizations-buffer-assignment.txt"
            self._write(suffix, buffer_assignment(module))
            code = ("ptx", "ptx") if Target.of(module).is_gpu else ("asm", "s")
            stages = ("llvm-before-optimizations", "ir-no-opt.ll"), ("llvm", "ir-with-opt.ll"), code
            for name, suffix in stages:
                self._write(suffix, code_listing(module, name))

    def end(self, module: ModuleOp) -> None:
        self._start(module)
        if not self.has_optimized:
            self._write_optimized(module)

    def _start(self, module: ModuleOp) -> None:
        """Takes the first number that the folder has not seen, so that no dump is overwritten."""
        if self.prefix:
            return
        name = module.sym_name.data if module.sym_name else Path(self.filename).stem
        name, number = re.sub(r"[^\w-]+", "_", name, flags=re.ASCII)[:100], 0
        if self.folder != "-":
            with self._writing():
                (folder := Path(self.folder)).mkdir(parents=True, exist_ok=True)
                found = (re.match(r"module_(\d+)\.", path.name) for path in folder.iterdir())
                number = max((int(each[1]) + 1 for each in found if each), default=0)
        self.prefix, self.platform = f"module_{number:04}.{name}", Target.of(module).platform
        self._write_hlo("before_optimizations", module)

    def _between(self, after: str, module: ModuleOp) -> None:
        before = self.upcoming[0] if self.upcoming else "pipeline-end"
        if self.pass_pattern and any(map(self.pass_pattern.search, (after, before))):
            suffix = f"{next(self.steps):04}.after_{after}.before_{before}.mlir"
            self._write(suffix, printed(module))

    def _write_optimized(self, module: ModuleOp) -> None:
        self._write_hlo(f"{self.platform}_after_optimizations", module)
        self.has_optimized = True

    def _write_hlo(self, suffix: str, module: ModuleOp) -> None:
        """HLO text has no words for kernels, for a user's ops or for a module without an entry."""
        try:
            suffix, text = f"{suffix}.txt", frontend.print_hlo(module)
        except Error:
            suffix, text = f"{suffix}.mlir", printed(module)
        self._write(suffix, text)

    def _write(self, suffix: str, text: str) -> None:
        name, text = f"{self.prefix}.{suffix}", text.rstrip("\n") + "\n"
        if self.folder == "-":
            print(f"*** Begin {name} ***\n{text}*** End {name} ***")
            return
        with self._writing():
            Path(self.folder, name).write_text(text, "utf-8", "backslashreplace")

    @contextmanager
    def _writing(self) -> Generator[None]:
        try:
            yield
        except OSError as error:
            message = f"cannot dump to it: {reason_of(error)}"
            raise ArgumentError(message, Place(self.folder)) from None
