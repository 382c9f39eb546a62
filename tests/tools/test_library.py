"""What makes a library of hlo-compile fit to ship: names, weights, sizes, processors, threads."""

import os
import platform
import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from xhlo.lowering.llvm.machine import host_vectors
from xhlo.machine.levels import LEVELS
from xhlo.passes.fusion import FusePass

pytestmark = pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")

on_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="runs code for x86-64")

ROOT = Path(__file__).parents[2]

STRICT = "-Wall", "-Wextra", "-pedantic", "-Werror"

HEAD = """
#define _GNU_SOURCE
#include <assert.h>
#include <complex.h>
#include <dirent.h>
#include <errno.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>
#define N 3
#include "model.h"
#define SCRATCH(prefix) aligned_alloc(MODEL_SCRATCH_ALIGNMENT, prefix##_SCRATCH_BYTES)
"""

rng = np.random.default_rng(0)


def build(main, before=""):
    Path("main.c").write_text(f"{HEAD}{before}\nint main(void) {{\n{main}\n}}\n")
    subprocess.run(["cc", "-std=c11", *STRICT, "main.c", "model.o", "-pthread", "-lm"], check=True)


def run(input=b"", **variables):
    return subprocess.check_output("./a.out", input=input, env=variables, timeout=60)


def export(function, *arguments, to="model.bin"):
    Path(to).write_bytes(jax.export.export(jax.jit(function))(*arguments).serialize())


def rows_of(width):
    return jax.ShapeDtypeStruct(jax.export.symbolic_shape(f"b, {width}"), np.float32)


def parameters():
    return re.findall(r"(?m)^    .*?\*(\w+), /", Path("model.h").read_text())


def named(inputs, unused):
    return {"total": inputs["a"] + inputs["b"][0], "more": [inputs["a"] * 2]}


@pytest.mark.parametrize("form", ["static", "symbolic", "stablehlo", "stage"])
def test_jax_names_reach_the_header(command, form):
    x = rows_of(4) if form == "symbolic" else np.ones((2, 4), np.float32)
    arguments = {"a": x, "b": [x]}, 1.0
    export(named, *arguments)
    if form != "static" and form != "symbolic":
        flag = "--emit=stablehlo" if form == "stablehlo" else "--stage=fused"
        assert command(f"hlo-opt model.bin {flag} -o model.bin").status == 0
    assert command("hlo-compile model.bin -o model.o --cpu=native --shapes=2") == (0, "", "")
    names = parameters()
    assert names[:2] + names[3:] == ["inputs_a", "inputs_b_0", "more_0", "total"]


@pytest.mark.parametrize(
    ("entry", "names", "expected"),
    [
        ("main", "w_1 w_2 out_1", "w_1 w_2 out_1"),
        ("main.4", "tokens.1 Arg_1.2 add.3", "tokens argument1 result0"),
        ("main", "argument1 result0 argument0", "argument1_2 result0_2 argument0_2"),
    ],
)
def test_names_of_hlo_text(command, entry, names, expected):
    a, b, c = names.split()
    Path("model.hlo").write_text(
        f"ENTRY {entry} {{ {a} = f32[] parameter(0) {b} = f32[] parameter(1) {c} = add({a}, {b}) }}"
    )
    assert command("hlo-compile model.hlo -o model.o --cpu=native").status == 0
    assert parameters() == expected.split()


def test_any_name_stays_text(command):
    names = [
        *("int", "class", "errno", "I", "N", "NULL", "size_t", "st_mtime", "linux", "3d", "__x"),
        *("x", "X", "x.2", "scratch", "é", "", "*/ #error /*", r"a\0A#error b", r"c\\", "??/"),
        *("/*", r"\E2\80\AE", r"\FF", r"\00", "{name}", "%s", "MODEL_H", "complex"),
    ]
    listed = ", ".join(f'%arg{k}: tensor<i32> loc("{x}")' for k, x in enumerate(names))
    Path("model.mlir").write_text(
        f"""func.func @main({listed}) -> (tensor<i32> {{jax.result_info = "*/ int\\0A#error"}}) {{
          %0 = stablehlo.subtract %arg11, %arg12 : tensor<i32>
          return %0 : tensor<i32> }}"""
    )
    assert command("hlo-compile model.mlir -o model.o --cpu=native") == (0, "", "")
    header = Path("model.h").read_text()
    assert re.fullmatch(r"[ -~\n]*", header) and len(set(parameters())) == len(names) + 1
    macros = re.findall(r"#define (\w+)", header)
    assert len(macros) == len(set(macros))
    pointers = ", ".join(f"&(int32_t){{{k * k}}}" for k in range(len(names)))
    build(f"int32_t y; assert(!model_run({pointers}, &y, SCRATCH(MODEL)) && y == 121 - 144);")
    run()
    if shutil.which("c++"):
        subprocess.run(["c++", *STRICT, "-fsyntax-only", "-xc++", "model.h"], check=True)


def network(params, x):
    hidden = jnp.tanh(x @ params["first"]["w"] + params["first"]["b"])
    return hidden @ (params["second"] * params["scale"]).T + (hidden @ params["table"].T)


@pytest.fixture
def params(command):
    shapes = {"first/w": (200, 300), "first/b": (300,), "second": (250, 300), "scale": (300,)}
    flat = {key: rng.standard_normal(shape, np.float32) / 9 for key, shape in shapes.items()}
    flat["table"] = rng.standard_normal((250, 300), np.float32)
    np.savez("params.npz", **flat)
    return {"first": {"w": flat.pop("first/w"), "b": flat.pop("first/b")}, **flat}


@on_x86
def test_sizes_functions_and_processors_share_one_copy_of_the_weights(command, params):
    export(network, params, rows_of(200), to="net.bin")
    export(lambda params, k: params["table"][k], params, 0, to="look-up.bin")
    flags = "--bind=params=params.npz --shapes=x=40x200 --shapes=x=1x200 --cpu=x86-64-v4,x86-64"
    assert command(f"hlo-compile net.bin look-up.bin -o model.o {flags}") == (0, "", "")
    sections = subprocess.check_output(["size", "-A", "model.o"], text=True)
    sizes = {name: int(n) for name, n in re.findall(r"(?m)^(\.l\w+) +(\d+)", sections)}
    # The product of `second` and `scale` may be there beside its factors.
    once = sum(x.nbytes for x in jax.tree.leaves(params))
    assert once <= sizes[".lrodata"] < 1.1 * once + params["second"].nbytes
    assert sizes[".lbss"] > params["table"].nbytes
    build("""
        static float x[MODEL_NET_40X200_X_DIM0 * MODEL_NET_X_DIM1], y[40 * 250];
        assert(fread(x, sizeof x, 1, stdin) && MODEL_NET_SIZE_COUNT == 2);
        for (int k = 0; k < 4; k++) {
          assert(!model_net_sizes[k % 2].run(x, y, SCRATCH(MODEL_NET)));
          fwrite(y, model_net_sizes[k % 2].result0_bytes, 1, stdout);
        }
        assert(!model_look_up_run(&(int32_t){7}, y, SCRATCH(MODEL_LOOK_UP)));
        fwrite(y, MODEL_LOOK_UP_RESULT0_BYTES, 1, stdout);""")
    x = rng.standard_normal((40, 200), np.float32)
    y = np.asarray(network(params, x))
    for cpu in "", "x86-64":
        found = np.frombuffer(run(x.tobytes(), XHLO_CPU=cpu), np.float32)
        assert_allclose(found[:-300], np.concatenate([y, y[:1]] * 2).ravel(), atol=1e-4)
        assert_array_equal(found[-300:], params["table"][7])


@pytest.mark.parametrize("way", ["constants", "positions", "files"])
def test_the_ways_to_give_weights(command, params, way):
    x, leaves = rng.standard_normal((9, 200), np.float32), jax.tree.leaves(params)
    np.savez("leaves.npz", *leaves[: None if way == "positions" else -1])
    np.save("table.npy", params["table"])
    flags = {"constants": "", "positions": "--bind=leaves.npz"}
    flags["files"] = "--bind=leaves.npz --bind=params['table']=table.npy"
    export(*((lambda x: network(params, x), x) if way == "constants" else (network, params, x)))
    assert command(f"hlo-compile model.bin -o model.o --cpu=native {flags[way]}") == (0, "", "")
    build("""
        static float x[9 * 200], y[9 * 250];
        assert(fread(x, sizeof x, 1, stdin) && !model_run(x, y, SCRATCH(MODEL)));
        fwrite(y, sizeof y, 1, stdout);""")
    found = np.frombuffer(run(x.tobytes()), np.float32)
    assert_allclose(found, network(params, x).ravel(), atol=1e-4)


def test_a_part_of_a_tuple_is_bound_beside_a_donated_one(command):
    Path("model.hlo").write_text("""HloModule m, input_output_alias={ {}: (0, {1}, may-alias) }
        ENTRY main {
          pair = (s32[2], s32[2]) parameter(0)
          a = get-tuple-element(pair), index=0
          b = get-tuple-element(pair), index=1
          ROOT r = subtract(b, a)
        }""")
    np.save("a.npy", np.int32([1, 2]))
    assert command("hlo-compile model.hlo -o model.o --bind=a=a.npy") == (0, "", "")
    assert "may be b" in Path("model.h").read_text()
    build(
        "int32_t b[] = {9, 7}; assert(!model_run(b, b, SCRATCH(MODEL)) && b[0] == 8 && b[1] == 5);"
    )
    run()


def test_bounded_sizes_have_names_and_are_checked(command):
    Path("model.hlo").write_text("""w = s32[] parameter(0)  x = s32[<=4] parameter(1)
        y = s32[<=4] multiply(x, s32[4] broadcast(w))""")
    np.save("w.npy", np.int32(3))
    assert command("hlo-compile model.hlo -o model.o --cpu=native --bind=w=w.npy") == (0, "", "")
    assert parameters() == ["x", "x_size0", "y", "y_size0"]
    build("""int32_t x[] = {1, 2, 3, 4}, y[4], n;
        assert(!model_run(x, &(int32_t){2}, y, &n, SCRATCH(MODEL)) && n == 2 && y[1] == 6 && !y[2]);
        assert(model_run(x, &(int32_t){5}, y, &n, SCRATCH(MODEL)) == MODEL_WRONG_SIZE);""")
    run()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--bind=x.npy", "x.npy: error: say which parameter"),
        ("--bind=xs=x.npy", "there is no parameter 'xs'; did you mean 'x'?"),
        ("--bind=1=x.npy", "there is no parameter '1'"),
        ("--bind=x=x.npy --bind=0=x.npy", "parameter 0 is bound twice"),
        ("--bind=x=doubles.npy", "must be f32[4,64], but got f64[4,64]"),
        ("--bind=x=absent.npy", "absent.npy: error: cannot read it"),
        ("--bind=x=model.hlo", "not an .npy or .npz file"),
        ("--shapes=y=3", "there is no parameter 'y'"),
        ("--cpu=x86-64,pentium", "is not a known"),
        ("--cpu=pentium --cpu=native", "is not a known"),
        ("--shapes=x=8x64", "parameter 'x' is always f32[4,64], and not 8x64"),
        ("-o absent/model.o", "absent/model.o: error: cannot write it"),
    ],
)
def test_a_mistake_is_named_and_writes_nothing(command, flags, message):
    np.save("x.npy", np.ones((4, 64), np.float32))
    np.save("doubles.npy", np.ones((4, 64)))
    status, _, err = command(f"hlo-compile model.hlo -o model.o {flags}")
    assert status and message in err
    assert not Path("model.o").exists() and not Path("model.h").exists()


TWO_FUNCTIONS = """
func.func @open(%x: tensor<?xi32>) -> tensor<?xi32> { return %x : tensor<?xi32> }
func.func @fixed(%x: tensor<4xi32>) -> tensor<4xi32> {
  %y = stablehlo.custom_call @TARGET(%x) : (tensor<4xi32>) -> tensor<4xi32>
  return %y : tensor<4xi32>
}"""


def test_a_static_function_among_symbolic_ones_has_one_size(command):
    Path("model.mlir").write_text(TWO_FUNCTIONS)
    assert command("hlo-compile model.mlir -o model.o --shapes=2 --shapes=x=3").status == 0
    found = re.findall(r"int model_(\w+)_run", Path("model.h").read_text())
    assert found == ["open_2", "open_3", "fixed"]


@pytest.mark.parametrize("target", ["fixed_run", "open_2_run", "open_sizes", "end_threads"])
def test_a_custom_call_cannot_take_a_name_of_the_library(command, target):
    Path("model.mlir").write_text(TWO_FUNCTIONS.replace("TARGET", target))
    status, _, err = command("hlo-compile model.mlir -o model.o --cpu=native --shapes=2 --shapes=3")
    assert status == 1 and err.startswith("model.mlir:4:") and f"would be model_{target}" in err
    assert not Path("model.o").exists() and not Path("model.h").exists()


@on_x86
def test_a_disabled_pass_is_skipped_for_every_processor(command, monkeypatch):
    merges, apply = [], FusePass.apply
    monkeypatch.setattr(FusePass, "apply", lambda s, *x: (merges.append(s.merge), apply(s, *x)))
    flags = "--cpu=x86-64,x86-64-v3 --xla_disable_hlo_passes=fusion"
    assert command(f"hlo-compile model.hlo -o model.o {flags}").status == 0
    assert merges == [False, False]


def test_each_public_function_is_in_the_library(command):
    form = 'func.func @"{}"(%x: tensor<i32>) -> tensor<i32> {{ %y = {} return %y : tensor<i32> }}\n'
    call = 'call @"*/ int"(%x) : (tensor<i32>) -> tensor<i32>'
    bodies = {"*/ int": "stablehlo.negate %x : tensor<i32>", "INT": call}
    bodies["twice"] = "stablehlo.add %x, %x : tensor<i32>"
    Path("model.mlir").write_text("".join(form.format(*each) for each in bodies.items()))
    assert command("hlo-compile model.mlir -o model.o --cpu=native") == (0, "", "")
    build("""int32_t x = 4, y[3];
        model_int_run(&x, y, SCRATCH(MODEL_INT));
        model_INT_2_run(&x, y + 1, SCRATCH(MODEL_INT_2));
        model_twice_run(&x, y + 2, SCRATCH(MODEL_TWICE));
        assert(y[0] == -4 && y[1] == -4 && y[2] == 8);""")
    run()


@on_x86
def test_the_best_code_that_can_run_is_chosen(command):
    Path("model.hlo").write_text("""a = s8[2,64] parameter(0)
        y = s32[2,2] dot(a, a), lhs_contracting_dims={1}, rhs_contracting_dims={1}""")
    assert command("hlo-compile model.hlo -o model.o") == (0, "", "")
    build("""int8_t a[128] = {-3, 4}; int32_t y[4];
        int status = model_run(a, y, SCRATCH(MODEL));
        assert(model_processor() ? !status && y[0] == 25 : status == MODEL_UNSUPPORTED_PROCESSOR);
        printf("%s", model_processor() ? model_processor() : "none");""")
    flags = set(Path("/proc/cpuinfo").read_text().split())
    needs = {"x86-64": "sse2", "x86-64-v3": "avx2", "alderlake": "avx_vnni"}
    needs |= {"x86-64-v4": "avx512vl", "cascadelake": "avx512_vnni", "wrong": "no such flag"}
    for cpu, flag in needs.items():
        assert run(XHLO_CPU=cpu).decode() == (cpu if flag in flags else "none")
    assert run().decode() == [cpu for cpu, flag in needs.items() if flag in flags][-1]
    assert run().decode() == LEVELS[host_vectors()].typical


@on_x86
@pytest.mark.skipif(not shutil.which("objdump"), reason="needs objdump")
@pytest.mark.parametrize(
    ("cpu", "register"), [("x86-64", "xmm"), ("znver2", "ymm"), ("znver4", "zmm")]
)
def test_only_the_kernels_have_the_instructions_of_their_level(command, cpu, register):
    assert command(f"hlo-compile model.hlo -o model.o --cpu={cpu}").status == 0
    listing = subprocess.check_output(["objdump", "-d", "model.o"], text=True)
    assert max(re.findall(r"%([xyz]mm)", listing)) == register
    for name, body in re.findall(r"(?s)<([\w.]+)>:\n(.*?)\n\n", listing):
        if re.search("model_|enter|features|_start|_worker|parallel_for|repack", name):
            assert not re.search(r"\t(v\w+|popcnt|tzcnt|lzcnt|shlx) ", body), name


@on_x86
def test_the_oldest_processor_rounds_by_what_any_libm_has(command):
    Path("model.hlo").write_text("y = round-nearest-even(f32[2] parameter(0))")
    assert command("hlo-compile model.hlo -o model.o --cpu=x86-64").status == 0
    assert b"roundeven" not in Path("model.o").read_bytes()
    build(
        "float y[2]; model_run((float[]){2.5, -3.5}, y, SCRATCH(MODEL)); assert(y[0] - y[1] == 6);"
    )
    run()


THREADS = """
enum { COUNT = MODEL_X_DIM0 };
static float x[COUNT], y[3][COUNT];

/* A thread may stay listed for a moment after it has been joined. */
static bool has_threads(int expected) {
  for (int tries = 0; tries < 5000; tries++, usleep(1000)) {
    DIR *tasks = opendir("/proc/self/task");
    int count = -2;
    while (readdir(tasks)) count++;
    closedir(tasks);
    if (count == expected) return true;
  }
  return false;
}

static void *call(void *result) {
  float *y = result;
  for (int turn = 0; turn < 10; turn++) {
    for (int k = 0; k < COUNT; k += 999) y[k] = 0;
    assert(!model_run(x, y, SCRATCH(MODEL)));
    for (int k = 0; k < COUNT; k += 999) assert(y[k] == -k);
  }
  return NULL;
}
"""


def test_threads_are_set_and_ended(command):
    Path("model.hlo").write_text("x = f32[1000000] parameter(0)  y = negate(x)")
    assert command("hlo-compile model.hlo -o model.o --cpu=native").status == 0
    main = """
        for (int k = 0; k < COUNT; k++) x[k] = k;
        model_end_threads();
        assert(!call(y[0]) && has_threads(3));
        assert(model_set_threads(5) == 5 && has_threads(1) && !call(y[0]) && has_threads(5));
        usleep(100000);
        model_end_threads();
        assert(has_threads(1) && !call(y[0]) && has_threads(5));
        int status;
        if (!fork()) return call(y[0]), model_end_threads(), !has_threads(1);
        assert(wait(&status) > 0 && !status);
        assert(model_set_threads(1) == 1 && !call(y[0]) && has_threads(1));
        assert(model_set_threads(1 << 30) == 1024 && model_set_threads(-1) == 3);
        pthread_t callers[2];
        for (int k = 0; k < 2; k++) pthread_create(callers + k, NULL, call, y[k + 1]);
        for (int k = 0; k < 40; k++) model_set_threads(k % 4 + 1), usleep(300);
        for (int k = 0; k < 2; k++) pthread_join(callers[k], NULL);
        model_end_threads();
        assert(has_threads(1));"""
    build(main, THREADS)
    run(XHLO_NUM_THREADS="3")


def save_small_gpt2(folder):
    """With one layer, and a letter for each word."""
    from safetensors.numpy import save_file

    width, letters = 64, "abcdefghijklmnopqrstuvwxyzT "
    shapes = {"wte.weight": (len(letters), width), "wpe.weight": (128, width)}
    layer = {"attn.c_attn": (1, 3), "attn.c_proj": (1, 1), "mlp.c_fc": (1, 4), "mlp.c_proj": (4, 1)}
    for name, (rows, columns) in layer.items():
        shapes[f"h.0.{name}.weight"] = rows * width, columns * width
        shapes[f"h.0.{name}.bias"] = (columns * width,)
    for name in "h.0.ln_1", "h.0.ln_2", "ln_f":
        shapes[f"{name}.weight"] = shapes[f"{name}.bias"] = (width,)
    random = np.random.default_rng(0)
    weights = {name: random.standard_normal(dims, np.float32) / 4 for name, dims in shapes.items()}
    weights["wpe.weight"] *= 4
    folder.mkdir(parents=True)
    save_file(weights, folder / "model.safetensors")
    vocabulary = ", ".join(f'"{letter}": {k}' for k, letter in enumerate(letters))
    model = f'{{"type": "BPE", "vocab": {{{vocabulary}}}, "merges": []}}'
    (folder / "tokenizer.json").write_text(f'{{"version": "1.0", "model": {model}}}')
    return weights, letters


def test_the_steps_of_the_manual_on_a_small_model(command, monkeypatch):
    samples = dict(re.findall(r"(?s)```(\w+)\n(.*?)```", (ROOT / "docs/deploying.md").read_text()))
    Path("export.py").write_text(samples["python"])
    Path("main.c").write_text(samples["c"])
    exporting, compiling, *rest = samples["sh"].splitlines()
    # A folder of the model's name takes its place.
    weights, letters = save_small_gpt2(Path(exporting.split()[-1]))
    monkeypatch.syspath_prepend(ROOT / "examples")
    monkeypatch.setattr(sys, "argv", exporting.split()[1:])
    runpy.run_path(sys.argv[0])
    assert command(compiling) == (0, "", "")
    only_path = {"PATH": os.environ["PATH"]}
    text = subprocess.check_output(" && ".join(rest), shell=True, text=True, env=only_path)

    prompt = np.int32([letters.index(letter) for letter in rest[-1].split('"')[1]])
    generate = runpy.run_path(str(ROOT / "examples/gpt2.py"))["generate"]
    tokens, _ = jax.jit(generate, static_argnums=2)(weights, prompt, 24)
    assert text == "".join(letters[k] for k in tokens) and len(set(text)) > 3

    def without_sizes(text):
        return re.sub(r"\[[\d,]*\]", "", text)

    assert without_sizes(samples["text"]) in without_sizes(Path("libgpt2.h").read_text())
