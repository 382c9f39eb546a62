"""Runs HLO text or StableHLO on XLA:CPU, in a process of its own, since XLA may crash."""

import pickle
import signal
import subprocess
import sys

import numpy as np

SECONDS_EACH = 60

OPTIONS = {
    # Each op is to round to its own type: no wider temporaries, and no FMA.
    "xla_allow_excess_precision": False,
    "xla_backend_optimization_level": 0,
    "xla_cpu_enable_fast_min_max": False,
    # The simplifier changes values: it turns x / 3 into x * (1 / 3). So does the constant
    # folder, for which an s32 -2 has -32 leading zeros.
    "xla_disable_hlo_passes": "algsimp,constant_folding",
}


class RefusedError(Exception):
    """XLA gave no answer: it raised an error, crashed or took too long."""


class Xla:
    """Calling it with a program and its arguments gives the results, or a `RefusedError`."""

    def __init__(self):
        self.process = None

    def __call__(self, text, arguments):
        if self.process is None:
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
            command = [sys.executable, "-P", __file__]
            self.process = subprocess.Popen(command, **pipes, stderr=subprocess.DEVNULL)
        try:
            pickle.dump((text, arguments), self.process.stdin)
            self.process.stdin.flush()
            answer = pickle.load(self.process.stdout)
        except (EOFError, BrokenPipeError, pickle.UnpicklingError):
            raise RefusedError(f"XLA ended with status {self.close()}") from None
        if isinstance(answer, str):
            raise RefusedError(answer)
        return answer

    def close(self):
        """Ends the process, and gives its exit status. The next call starts another."""
        process, self.process = self.process, None
        if process:
            process.communicate()
            return process.returncode
        return None


def as_stablehlo(text):
    """StableHLO is the only form that jaxlib compiles. XLA itself translates HLO text into it."""
    from jax.extend.mlir import hlo_to_stablehlo
    from jaxlib.xla_client import hlo

    if not text.startswith("HloModule"):
        return text
    return hlo_to_stablehlo(hlo.hlo_module_from_text(text).as_serialized_hlo_module_proto())


def execute(text, arguments):
    import jax
    from jax.extend.backend import get_backend
    from jaxlib.xla_client import CompileOptions

    backend, options = get_backend("cpu"), CompileOptions()
    options.env_option_overrides = list(OPTIONS.items())
    executable = backend.compile_and_load(as_stablehlo(text), backend.devices()[:1], options)
    with jax.enable_x64():
        placed = [jax.device_put(array, backend.devices()[0]) for array in arguments]
        return [np.array(result) for result in executable.execute(placed)]


def serve():
    """Answers each request with the results, or with the text of XLA's error."""
    while sys.stdin.buffer.peek():
        request = pickle.load(sys.stdin.buffer)
        signal.alarm(SECONDS_EACH)
        try:
            answer = execute(*request)
        except Exception as error:
            answer = str(error)
        signal.alarm(0)
        pickle.dump(answer, sys.stdout.buffer)
        sys.stdout.flush()


if __name__ == "__main__":
    serve()
