"""How the commands take the sizes of a symbolic module."""

from pathlib import Path

import numpy as np
import pytest

SYMBOLIC = """
func.func @main(%b: tensor<i32>, %x: tensor<?x2xf32>) -> tensor<?xf32> {
  %count = stablehlo.add %b, %b : tensor<i32>
  %shape = stablehlo.reshape %count : (tensor<i32>) -> tensor<1xi32>
  %y = stablehlo.dynamic_reshape %x, %shape : (tensor<?x2xf32>, tensor<1xi32>) -> tensor<?xf32>
  return %y : tensor<?xf32>
}"""


@pytest.fixture(autouse=True)
def model(command):
    Path("m.mlir").write_text(SYMBOLIC)


def test_hlo_run_finds_the_sizes_in_its_inputs(command):
    np.savez("in.npz", np.int32(3), x := np.arange(6, dtype=np.float32).reshape(3, 2))
    assert command("hlo-run m.mlir --inputs in.npz --save out.npy").status == 0
    np.testing.assert_array_equal(np.load("out.npy"), x.ravel())


def test_hlo_run_draws_inputs_of_the_given_sizes(command):
    assert "result 0: f32[10]" in command("hlo-run m.mlir --shapes=5 --print_literals").out


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("hlo-run m.mlir", "parameter 1 is f32[?,2]: give its shape with --shapes"),
        ("hlo-compile m.mlir -o m.so", "--shapes"),
        ("hlo-reduce m.mlir --passes=hlo-cse -o small.mlir", "--shapes"),
        ("hlo-opt m.mlir --emit=stablehlo", "has symbolic sizes"),
        ("hlo-opt m.mlir --shapes=1=3x2", "the value of parameter 0 decides sizes"),
        ("hlo-opt m.mlir --shapes=0=3,1=3x3", "expected s32[], f32[?,2], not s32[], f32[3,3]"),
        ("hlo-opt m.mlir --shapes=0=3,1=-3x2", "negative size"),
        ("hlo-opt m.mlir --shapes=0=2,1=3x2", "m.mlir:5:3: error: %y:"),
        ("hlo-opt m.mlir --shapes=0=2x2,3", "cannot hold"),
        ("hlo-opt m.mlir --shapes=0=99999999999999999999,3", "cannot hold"),
        ("hlo-opt m.mlir --shapes=9999999999", "cannot hold"),
        ("hlo-opt m.mlir --shapes=7=3", "no array as its parameter 7"),
        ("hlo-opt m.mlir --shapes=b=3", "expected shapes such as"),
    ],
)
def test_what_is_missing_or_wrong(command, line, message):
    outcome = command(line)
    assert outcome.status == 1 and message in outcome.err
