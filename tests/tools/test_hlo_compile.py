import os
import shutil
import subprocess
from pathlib import Path

import pytest

MODEL = f"""HloModule m, input_output_alias={{ {{0}}: (0, {{}}, may-alias) }}
ENTRY main {{
  x = f32[4096,100] parameter(0)
  n = s32[] parameter(1)
  ramp = f32[100] constant({{{", ".join(str(k * k) for k in range(100))}}})
  rows = f32[4096,100] broadcast(ramp), dimensions={{1}}
  scaled = s32[] custom-call(negate(n)), custom_call_target="scale", backend_config="7\\000\\377",
    output_to_operand_aliasing={{{{}}: (0, {{}})}}
  low = f32[] constant(2)
  high = f32[] constant(3)
  noise = f32[] rng(low, high), distribution=rng_uniform
  ROOT r = tuple(add(x, rows), negate(scaled), noise)
}}"""

PROGRAM = r"""
#include <assert.h>
#include <stdlib.h>
#include "HEADER"

enum { ROWS = MODEL_ARGUMENT0_DIM0, COLUMNS = MODEL_ARGUMENT0_DIM1 };
static float x[ROWS * COLUMNS], y[ROWS * COLUMNS];

int model_scale(const char *config, void **buffers) {
  int32_t n = *(int32_t *)buffers[0];
  assert(((const size_t *)config)[-1] == 3 && config[2] == '\377');
  *(int32_t *)buffers[1] *= atoi(config);
  return n == 0 ? 99 : 0;
}

int main(void) {
  void *scratch = aligned_alloc(MODEL_SCRATCH_ALIGNMENT, MODEL_SCRATCH_BYTES);
  int32_t n = 6, scaled;
  float first, second;
  assert(sizeof y == MODEL_RESULT0_BYTES);
  for (int k = 0; k < ROWS * COLUMNS; k++) x[k] = k / COLUMNS;
  assert(model_run(x, &n, y, &scaled, &first, scratch) == 0);
  assert(model_run(y, &n, y, &scaled, &second, scratch) == 0);
  for (int k = 0; k < ROWS * COLUMNS; k++)
    assert(x[k] == k / COLUMNS && y[k] == x[k] + 2 * (k % COLUMNS) * (k % COLUMNS));
  assert(scaled == 42 && first != second && 2 <= first && first < 3);
  n = 0;
  assert(model_run(x, &n, y, &scaled, &first, scratch) == 99);
}
"""


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
@pytest.mark.parametrize("output", ["libmodel.so", "model.o"])
def test_a_c_program_runs_against_it(command, output):
    Path("model.hlo").write_text(MODEL)
    assert command(f"hlo-compile model.hlo -o {output}") == (0, "", "")
    Path("main.c").write_text(PROGRAM.replace("HEADER", str(Path(output).with_suffix(".h"))))
    strict = ["-std=c11", "-Wall", "-Wextra", "-pedantic", "-Werror"]
    subprocess.run(["cc", *strict, "main.c", f"./{output}", "-pthread", "-lm"], check=True)
    for threads in "", "3":
        subprocess.run(["./a.out"], check=True, env=os.environ | {"XHLO_NUM_THREADS": threads})


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
def test_two_objects_link_into_one_library(command):
    for name in "first", "second":
        assert command(f"hlo-compile model.hlo -o {name}.o").status == 0
    subprocess.run(["cc", "-shared", "first.o", "second.o", "-pthread", "-lm"], check=True)


def test_an_object_for_another_machine(command):
    flags = "--triple=aarch64-linux-gnu --cpu=neoverse-v2 --name=arm"
    assert command(f"hlo-compile model.hlo -o my-model.o {flags}").status == 0
    code, aarch64 = Path("my-model.o").read_bytes(), 183
    assert (code[:4], code[18]) == (b"\x7fELF", aarch64)
    assert "int arm_run(" in Path("my-model.h").read_text()


@pytest.mark.parametrize("target", ["lapack_sgeev_ffi", "*/ int evil; /*"])
def test_a_call_that_c_cannot_make_is_refused(command, target):
    Path("model.hlo").write_text(MODEL.replace('"scale"', f'"{target}"'))
    status, _, err = command("hlo-compile model.hlo -o model.o")
    assert status == 1
    assert err.startswith("model.hlo:7:")


def test_a_failed_link_leaves_both_files_as_they_were(command, monkeypatch):
    outputs = Path("libmodel.so"), Path("libmodel.h")
    for path in outputs:
        path.write_text("before")
    failures = {"false": "could not link", "./absent": "cannot run the linker", '"': "CC is not"}
    for linker, message in failures.items():
        monkeypatch.setenv("CC", linker)
        assert message in command("hlo-compile model.hlo -o libmodel.so").err
    assert [path.read_text() for path in outputs] == ["before", "before"]


def test_a_folder_in_the_way_is_named_and_other_files_are_spared(command, monkeypatch):
    monkeypatch.setenv("CC", " ")
    for name in "first.so", "second.h":
        Path(name).mkdir()
    Path("first.o").write_text("mine")
    assert command("hlo-compile model.hlo -o first.so").status == 1
    assert Path("first.o").read_text() == "mine"
    assert command("hlo-compile model.hlo -o second.o").err.startswith("second.h: error: cannot")
