"""The examples, and the manual's pages that show them."""

import os
import re
import runpy
import subprocess
import sysconfig
from pathlib import Path

import jax
import numpy as np
import pytest

ROOT = Path(__file__).parents[1]
EXAMPLES = ROOT / "examples"


@pytest.mark.parametrize(
    "name", ["build_a_module", "write_a_pass", "add_a_pattern", "fusion_policy", "add_an_op"]
)
def test_an_example_passes_its_own_checks(name):
    runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")


def test_the_manual_quotes_the_examples():
    sources = "".join(path.read_text() for path in EXAMPLES.glob("*.py"))
    samples = re.findall(r"(?s)```python\n(.*?)```", (ROOT / "docs/extending.md").read_text())
    assert samples
    for line in "".join(samples).splitlines():
        assert line.strip() in sources


def test_another_package_adds_its_pass_to_hlo_opt(tmp_path):
    """It runs the manual's lit test, on a package that has the manual's entry point."""
    page = (ROOT / "docs/extending.md").read_text()
    (test := tmp_path / "hard_tanh.hlo").write_text(re.findall(r"(?s)```hlo\n(.*?)```", page)[0])
    (metadata := tmp_path / "mine-1.dist-info").mkdir()
    (metadata / "METADATA").write_text("Metadata-Version: 2.1\nName: mine\nVersion: 1\n")
    (metadata / "entry_points.txt").write_text("[xdsl.universe]\nmine = write_a_pass:UNIVERSE\n")
    command = re.findall(r"// RUN: (.*)", page)[0].replace("%s", str(test))
    environment = os.environ | {
        "PYTHONPATH": os.pathsep.join(map(str, (tmp_path, EXAMPLES))),
        "PATH": os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]]),
    }
    subprocess.run(command, shell=True, env=environment, check=True)


def test_the_architecture_page_quotes_the_compiler(tmp_path):
    page = (ROOT / "docs/architecture.md").read_text()
    (matmul := tmp_path / "matmul.hlo").write_text(re.findall(r"(?s)```hlo\n(.*?)```", page)[0])
    command = [Path(sysconfig.get_path("scripts"), "hlo-opt")]
    flags = ["--stage=buffers", "--print-between-passes", "--cpu=haswell", "--triple=x86_64-linux"]
    printed = "".join(
        subprocess.run([*command, path, *flags], capture_output=True, text=True, check=True).stderr
        for path in (matmul, EXAMPLES / "softmax.hlo")
    )
    samples = re.findall(r"(?s)```mlir\n(.*?)```", page)
    assert samples
    for piece in "".join(samples).replace("...", "\n").splitlines():
        assert piece.strip() in printed


def test_gpt2_chooses_the_same_tokens_as_jax():
    rng, width = np.random.default_rng(0), 128
    shapes = {"wte.weight": (300, width), "wpe.weight": (32, width)}
    layer = {"attn.c_attn": (1, 3), "attn.c_proj": (1, 1), "mlp.c_fc": (1, 4), "mlp.c_proj": (4, 1)}
    for name, (rows, columns) in layer.items():
        shapes[f"h.0.{name}.weight"] = rows * width, columns * width
        shapes[f"h.0.{name}.bias"] = (columns * width,)
    for name in ("h.0.ln_1", "h.0.ln_2", "ln_f"):
        shapes[f"{name}.weight"] = shapes[f"{name}.bias"] = (width,)
    weights = {name: rng.standard_normal(shape, np.float32) / 4 for name, shape in shapes.items()}
    weights["wpe.weight"] *= 30  # Or the model would repeat one token.
    example, prompt = runpy.run_path(str(EXAMPLES / "gpt2.py")), np.int32([5, 9, 2])
    ours, _ = example["bound"](weights, prompt, 20)(prompt)
    theirs, _ = jax.jit(example["generate"], static_argnums=2)(weights, prompt, 20)
    assert len(set(np.asarray(theirs).tolist())) > 1
    np.testing.assert_array_equal(ours, theirs)


def test_the_pretrained_gpt2_gives_the_logits_of_jax():
    """It downloads the model, 350 MB, unless Hugging Face's cache has it."""
    example = runpy.run_path(str(EXAMPLES / "gpt2.py"))
    weights, tokenizer = example["load"]("distilbert/distilgpt2")
    prompt = np.int32(tokenizer.encode("Monday, Tuesday, Wednesday, Thursday,").ids)
    tokens, logits = example["bound"](weights, prompt, 4)(prompt)
    expected = jax.jit(example["generate"], static_argnums=2)(weights, prompt, 4)
    np.testing.assert_array_equal(tokens, expected[0])
    # A logit near zero is a sum that cancels, and has the rounding error of the large ones.
    np.testing.assert_allclose(logits, expected[1], rtol=0, atol=1e-5 * abs(logits).max())
    assert tokenizer.decode(tokens.tolist()).startswith(" Friday")
