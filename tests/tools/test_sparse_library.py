"""A sparse product needs no Python."""

import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from cpu.test_sparse import csr_product, text_of

PROGRAM = """
#include <stdlib.h>
#include "libcsr.h"

int main(void) {
  float data[] = {1, 2, 3}, dense[] = {1, 10, 100}, y[2];
  int32_t columns[] = {0, 2, 1}, starts[] = {0, 2, 3};
  void *scratch = aligned_alloc(CSR_SCRATCH_ALIGNMENT, CSR_SCRATCH_BYTES);
  return csr_run(data, columns, starts, dense, y, scratch) || y[0] != 201 || y[1] != 30;
}
"""


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
def test_a_product_runs_from_c(command):
    floats, integers = np.zeros(3, np.float32), np.zeros(3, np.int32)
    Path("csr.mlir").write_text(text_of(csr_product, (floats, integers, integers, floats)))
    Path("main.c").write_text(PROGRAM)
    assert command("hlo-compile csr.mlir -o libcsr.so") == (0, "", "")
    subprocess.run(["cc", "main.c", "./libcsr.so"], check=True)
    subprocess.run(["./a.out"], check=True)
