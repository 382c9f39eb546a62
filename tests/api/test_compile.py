import gc
import subprocess
import sys
import tomllib
from pathlib import Path

import numpy as np
import pytest

import xhlo
from xhlo.pipelines import pipeline

ROOT = Path(__file__).parents[2]
TEXT = "ENTRY main { x = f32[3] parameter(0)  ROOT r = tuple(add(x, x)) }"


def test_importing_xhlo_loads_nothing_heavy():
    check = "import sys, xhlo; assert not {'jax', 'xdsl', 'llvmlite', 'numpy'} & set(sys.modules)"
    check += "; from xhlo import *; assert 'jax' not in sys.modules"
    subprocess.run([sys.executable, "-c", check], check=True)


def test_the_wheel_lists_every_file_of_the_package():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["hatch"]["build"]
    own = [path for path in (ROOT / "src/xhlo").iterdir() if not path.is_symlink()]
    files = {f"src/xhlo/{path.name}" for path in own if path.name != "__pycache__"}
    assert files == {name for name in listed["only-include"] if name.startswith("src/xhlo/")}


@pytest.mark.parametrize("platform", ["cpu", "interpreter"])
def test_a_module_is_compiled_and_left_as_it_was(platform):
    before = str(module := xhlo.parse(TEXT))
    run = xhlo.compile(module, platform, passes=pipeline()[: None if platform == "cpu" else 2])
    assert str(module) == before
    np.testing.assert_array_equal(run(np.ones(3, np.float32)), [[2, 2, 2]])


def test_errors_in_a_file_name_it(tmp_path):
    (path := tmp_path / "model.hlo").write_text(TEXT.replace("add(x, x)", "add(x, y)"))
    with pytest.raises(xhlo.Error, match=r"model.hlo:1:\d+: error"):
        xhlo.compile(path)
    assert gc.isenabled()


@pytest.mark.parametrize(
    "options", [{"platform": "tpu"}, {"cpu": "z80"}, {"seed": -1}, {"gpu_arch": "90"}]
)
def test_a_wrong_option_is_refused(options):
    with pytest.raises(xhlo.ArgumentError):
        xhlo.compile(TEXT, **options)
