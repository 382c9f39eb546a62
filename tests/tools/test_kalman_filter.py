"""A Kalman filter with `jnp.linalg.solve` needs no LAPACK, from C or on a GPU."""

import shutil
import subprocess
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import xhlo

PROGRAM = """
#include <stdio.h>
#include <stdlib.h>
#include "libkalman.h"

int main(void) {
  static char readings[KALMAN_ARGUMENT0_BYTES], states[KALMAN_RESULT0_BYTES];
  void *scratch = aligned_alloc(KALMAN_SCRATCH_ALIGNMENT, KALMAN_SCRATCH_BYTES);
  if (!fread(readings, sizeof readings, 1, stdin)) return 1;
  if (kalman_run((float *)readings, (float *)states, scratch)) return 2;
  return !fwrite(states, sizeof states, 1, stdout);
}
"""


def kalman_filter(readings):
    """Tracks a position and a velocity in three dimensions, from readings of the position."""
    motion, sensor = jnp.eye(6) + 0.1 * jnp.eye(6, k=3), jnp.eye(3, 6)

    def step(belief, reading):
        x, p = motion @ belief[0], motion @ belief[1] @ motion.T + 0.01 * jnp.eye(6)
        gain = jnp.linalg.solve(sensor @ p @ sensor.T + jnp.eye(3) + 0.5, sensor @ p).T
        x += gain @ (reading - sensor @ x)
        return (x, p - gain @ sensor @ p), x

    return jax.lax.scan(step, (jnp.zeros(6), jnp.eye(6)), readings)[1]


@pytest.fixture(scope="module")
def case():
    readings = np.random.default_rng(0).normal(size=(20, 3)).cumsum(0).astype(np.float32)
    lowered = jax.jit(kalman_filter).lower(readings)
    return lowered.as_text(), readings, lowered.compile()(readings)


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
def test_it_runs_from_c(command, case):
    text, readings, expected = case
    Path("kalman.mlir").write_text(text)
    Path("main.c").write_text(PROGRAM)
    assert command("hlo-compile kalman.mlir -o libkalman.so") == (0, "", "")
    subprocess.run(["cc", "main.c", "./libkalman.so"], check=True)
    output = subprocess.check_output(["./a.out"], input=readings.tobytes())
    np.testing.assert_allclose(np.frombuffer(output, np.float32), expected.ravel(), atol=1e-5)


def test_it_runs_on_a_gpu_with_no_call_to_the_host(command, case):
    text, readings, expected = case
    Path("kalman.mlir").write_text(text)
    status, code, _ = command("hlo-opt kalman.mlir --platform=cuda-sim --stage=buffers")
    assert status == 0 and "loop.launch" in code and "loop.extern" not in code
    np.testing.assert_allclose(xhlo.compile(text, "cuda-sim")(readings), expected, atol=1e-5)
