"""`hlo-run` as one of the ranks that `mpiexec` has started."""

import io
import os
import sys
from collections.abc import Callable
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

from xhlo.errors import Error, UnsupportedError
from xhlo.tools import command

_SIZES = "PMI_SIZE", "OMPI_COMM_WORLD_SIZE"
"""What launchers tell their ranks. One that speaks only PMIx sets just `PMIX_RANK`."""

_PLACEHOLDER = "{rank}"


class Ranks:
    """Unless a launcher has started several processes, it does not load MPI."""

    def __init__(self) -> None:
        self.communicator: Any = None
        self.rank = 0
        size = next(filter(None, map(os.environ.get, _SIZES)), "")
        if size != "1" and (size or "PMIX_RANK" in os.environ):
            try:
                from mpi4py import MPI
            except (ImportError, RuntimeError) as error:
                message = f"several ranks need the extra xhlo[mpi], and an MPI library: {error}"
                raise UnsupportedError(message) from None
            self.communicator, self.rank = MPI.COMM_WORLD, MPI.COMM_WORLD.rank

    def own(self, path: Path) -> Path:
        return Path(str(path).replace(_PLACEHOLDER, str(self.rank)))

    def writes(self, path: Path) -> bool:
        return self.rank == 0 or _PLACEHOLDER in str(path)

    def read_input(self, name: str) -> tuple[str, str]:
        """Only rank 0 has the launcher's standard input."""
        if name == "-" and self.communicator:
            return self.communicator.bcast(command.read_input(name) if self.rank == 0 else None)
        return command.read_input(name)

    def run(self, action: Callable[[], bool]) -> bool:
        """Prints what each rank has to say in one piece. An error on any rank ends them all."""
        if not self.communicator:
            return action()

        from xhlo.runtime.mpi.endings import abort

        try:
            with redirect_stdout(io.StringIO()) as output:
                succeeded = action()
        except (Error, MemoryError, OSError, KeyboardInterrupt) as error:
            abort(str(error) or repr(error))
        sys.stderr.flush()
        reports: list[tuple[str, bool]] = self.communicator.allgather(
            (output.getvalue(), succeeded)
        )
        if self.rank == 0:
            for rank, (text, _) in enumerate(reports):
                sys.stdout.writelines(f"rank {rank}: {line}\n" for line in text.splitlines())
        return all(succeeded for _, succeeded in reports)
