"""Collectives, send and receive on MPI. Only `job`, `steps` and `endings` import mpi4py."""

import atexit
import os
import sys

RANK_PROCESS = os.getpid()
"""The child of a fork inherits our hooks, but is no rank."""


@atexit.register
def _leave_job() -> None:
    """Others may wait even for a rank that has not got as far as compiling."""
    if "mpi4py.MPI" in sys.modules:
        from xhlo.runtime.mpi.endings import leave

        leave()
