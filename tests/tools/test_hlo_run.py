import os
import zipfile
from itertools import cycle
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import xhlo
from xhlo.dialects.types.elements import BY_NAME
from xhlo.runtime.abi import Array
from xhlo.tools import arrays
from xhlo.tools.checking.bounds import Bounds
from xhlo.tools.checking.trials import draw


def test_it_compares_and_times(command):
    status, out, _ = command("hlo-run model.hlo --platform=CPU --iterations=3 --print_literals")
    assert status == 0
    for line in (
        "compiled for cpu in",
        "ran 3 times",
        "result 0: f32[4,64]",
        "match those of interp",
    ):
        assert line in out


def test_files_in_and_out(command):
    Path("pair.hlo").write_text(
        """HloModule m, input_output_alias={ {1}: (1, {}, may-alias) }
        ENTRY main {
          x = bf16[2] parameter(0)  y = s32[] parameter(1)
          ROOT r = tuple(negate(x), negate(y))
        }"""
    )
    np.save("x.npy", np.array([1, 2], ml_dtypes.bfloat16))
    np.savez("y.npz", y=np.int32(3))
    assert command("hlo-run pair.hlo --inputs x.npy y.npz --save once.npz").status == 0
    assert command("hlo-run pair.hlo --inputs once.npz --save twice.npz").status == 0
    x, y = np.load("twice.npz").values()
    assert (x.view(ml_dtypes.bfloat16).tolist(), y) == ([1, 2], 3)
    for flags, message in {
        "--inputs x.npy": "takes 2 arrays, but the files hold 1",
        "--inputs y.npz x.npy": "parameter 0 (from y.npz) must be bf16[2], but got s32[]",
        "--inputs pair.hlo": "not an .npy or .npz file",
        "--save one.npy": "2 results need an .npz file",
    }.items():
        status, _, err = command(f"hlo-run pair.hlo {flags}")
        assert status == 1
        assert message in err


def test_a_mismatch_fails_and_says_where(command):
    answers = cycle(np.array([[1, 2], [1, 2.5]], np.float32))
    xhlo.register_custom_call("fickle", lambda: next(answers))
    Path("f.hlo").write_text(
        'ENTRY m { ROOT r = f32[2] custom-call(), custom_call_target="fickle" }'
    )
    status, _, err = command("hlo-run f.hlo")
    assert status == 1
    assert "1 of 2 elements, the first at [1], where 2.0 should be 2.5" in err
    assert command("hlo-run f.hlo --rel_error_bound=0.3").status == 0


@pytest.mark.parametrize(
    ("got", "want", "agree"),
    [
        (np.nan, np.nan, True),
        (np.inf, np.inf, True),
        (1e300, np.inf, False),
        (np.nan, 0.0, False),
        (1e-4, 0.0, True),
        (1000.5 + 0j, 1000 + 0.5j, True),
        (100000, 100001, False),
    ],
)
def test_what_counts_as_a_match(got, want, agree):
    assert (not Bounds(1e-3, 1e-3).fault(np.array(got), np.array(want))) == agree


def test_every_element_type_can_be_drawn_and_saved(tmp_path):
    types = [Array(name, shape) for name in BY_NAME for shape in [(), (50,)]]
    arrays.save([(tmp_path / "all.npz", drawn := draw(types, seed=0))])
    for type, x, y in zip(types, drawn, arrays.load([tmp_path / "all.npz"], types), strict=True):
        assert (x.dtype, x.shape, x.tobytes()) == (type.dtype, type.shape, y.tobytes())
        assert not type.shape or len(set(x.tolist())) > 1


def test_a_damaged_file_is_named(command):
    with zipfile.ZipFile("text.npz", "w") as archive:
        archive.writestr("notes.txt", "no array")
    np.savez_compressed("packed.npz", np.arange(1000.0))
    packed = Path("packed.npz").read_bytes()
    Path("packed.npz").write_bytes(packed[:60] + b"\xff" * 30 + packed[90:])
    np.save("header.npy", np.ones(4))
    Path("header.npy").write_bytes(Path("header.npy").read_bytes().replace(b"(4,)", b"((4,"))
    for name in "text.npz", "packed.npz", "header.npy":
        status, _, err = command(f"hlo-run model.hlo --inputs {name}")
        assert (status, err) == (1, f"{name}: error: this is not an .npy or .npz file of numbers\n")


def test_an_input_may_be_a_pipe(tmp_path):
    np.save(tmp_path / "x.npy", np.arange(3))
    reading, writing = os.pipe()
    os.write(writing, (tmp_path / "x.npy").read_bytes())
    os.close(writing)
    np.testing.assert_array_equal(arrays.read(Path(f"/dev/fd/{reading}")), [[0, 1, 2]])
    os.close(reading)


@pytest.mark.parametrize("stage", ["loops", "buffers"])
def test_a_lowered_module_is_profiled_but_not_interpreted(command, stage):
    command(f"hlo-opt model.hlo --stage={stage} -o saved.mlir")
    assert "GFLOP/s" in command("hlo-run saved.mlir --profile --reference_platform=").out
    assert "with --reference_platform=" in command("hlo-run saved.mlir").err


def test_each_part_and_each_function_of_a_test_file_runs(command):
    Path("parts.mlir").write_text(
        """// A heading.
// -----
func.func @first() {
  func.return
}
func.func @helper(%x: tensor<f32>) -> tensor<f32> {
  %y = stablehlo.negate %x : tensor<f32>
  func.return %y : tensor<f32>
}
func.func @second() -> tensor<f32> {
  %x = stablehlo.constant dense<2.0> : tensor<f32>
  %y = func.call @helper(%x) : (tensor<f32>) -> tensor<f32>
  func.return %y : tensor<f32>
}
// -----
x = f32[2] nonsense()
// -----
x = s32[] constant(7)
"""
    )
    status, out, err = command("hlo-run parts.mlir --split-input-file --print_literals")
    assert (status, out.count("compiled for")) == (1, 3)
    assert "f32[]\n-2.\n" in out and "s32[]\n7\n" in out and out.endswith("2 of 3 parts passed\n")
    assert err.startswith("parts.mlir:16:")


def test_bounded_shapes(command):
    """No trial is left out for a size beyond its bound, and files hold arrays of true sizes."""
    Path("bounded.hlo").write_text("""ENTRY main {
      x = f32[<=4] parameter(0)
      w = f32[3] parameter(1)
      n = s32[] parameter(2)
      kept = f32[<=3] set-dimension-size(w, n), dimensions={0}
      ROOT y = f32[<=7] concatenate(x, kept), dimensions={0}
    }""")
    status, out, _ = command("hlo-run bounded.hlo")
    assert (status, "left out" in out) == (0, False)
    np.savez("in.npz", np.float32([1, 2]), np.float32([3, 4, 5]), np.int32(1))
    assert command("hlo-run bounded.hlo --inputs in.npz --save y.npy")[0] == 0
    assert np.load("y.npy").tolist() == [1, 2, 3]
