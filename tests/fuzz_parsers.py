"""Feeds mutations of our own samples to the three parsers.

    python tests/fuzz_parsers.py --count 200000 --seed 1

Each input must give an `xhlo.Error` with a place, or a module. That module must print, in our
syntax and in HLO text, as something that is read back. The first input of each fault is reduced.
"""

import argparse
import random
import re
import sys
import warnings
from collections import Counter

from jax.interpreters import mlir
from jaxlib.mlir import ir
from samples import printed, sections

import xhlo
from xhlo.dialects import context
from xhlo.frontend import parse, print_hlo, print_stablehlo
from xhlo.pipelines import STAGES, pipeline
from xhlo.tools.checking.failures import Fault
from xhlo.tools.checking.time_limit import OutOfTime, time_limit
from xhlo.tools.reduction.search import Reducer

SECONDS_FOR_A_HANG = 10
TOKEN = re.compile(r'\s+|"[^"\n]*"|\d+|[A-Za-z_]+|.', re.DOTALL)
REDUCTION = """y = reduce(negate(f32[3,2] parameter(0)), f32[] parameter(1)), dimensions={1},
  to_apply={ c = add(f32[] parameter(0), f32[] parameter(1)) }"""
NUMBERS = ["0", "1", "2", "3", "-1", "33", "2147483648", str(1 << 63), "9" * 30, "1.5", "1e999"]
NOISE = [*'()[]{}<>,:=%@#!^"\\?*-x \n\0é٣', "/*", "//", "...", "nan", "true", "token[]", "()"]


def generic_stablehlo(text):
    module = ir.Module.parse(text, mlir.make_ir_context())
    return module.operation.get_asm(print_generic_op_form=True, enable_debug_info=True)


def lowered():
    """A small program as loops, and with its buffers."""
    module, texts = parse(REDUCTION), []
    for step in pipeline():
        step.apply(context(), module)
        if type(step) in (STAGES["loops"], STAGES["buffers"]):
            texts.append(printed(module))
    return texts * 2


def samples():
    """Small programs in each format."""
    own = [*(sections("dialects/hlo/ops.mlir") | sections("frontend/text/printing.mlir")).values()]
    files = ("ops", "collectives")
    stable = [t for file in files for t in sections(f"frontend/stablehlo/{file}.mlir").values()]
    files = ("syntax", "opcodes", "old_spellings", "collectives")
    written = [text for file in files for text in sections(f"frontend/text/{file}.hlo").values()]
    return {
        "hlo": written + [print_hlo(parse(text)) for text in own if "hlo.pack" not in text],
        "stablehlo": stable * 2 + [generic_stablehlo(text) for text in stable],
        "xhlo": own * 2
        + [printed(parse(text), print_generic_format=True) for text in own]
        + lowered(),
    }


def mutate(text, donor, rng):
    """One change. Most keep the text nearly well formed, so that they reach the deeper checks."""
    tokens, lines = TOKEN.findall(text) or [""], text.split("\n")
    k, line = (
        rng.choice([k for k, t in enumerate(tokens) if t.strip()] or [0]),
        rng.randrange(len(lines)),
    )

    def replace_one(pattern, choices):
        found = rng.choice([*re.finditer(pattern, text)] or [re.match("", text)])
        return text[: found.start()] + rng.choice(choices or [""]) + text[found.end() :]

    def swap_alike(pattern):
        return replace_one(pattern, re.findall(pattern, rng.choice([text, donor])))

    def everywhere(pattern):
        old, new = (rng.choice(re.findall(pattern, each) or ["?"]) for each in (text, donor))
        return text.replace(old, new)

    types = r"\w+\[[\d,]*\]|tensor<(?:[^<>]|<[^<>]*>)*>"
    return rng.choice(
        [
            lambda: text[: rng.randrange(len(text) + 1)],
            lambda: "".join(tokens[:k] + tokens[k + rng.randint(1, 4) :]),
            lambda: "".join(tokens[: k + rng.randint(1, 4)] + tokens[k:]),
            lambda: "".join([*tokens[:k], rng.choice(NOISE), *tokens[k + rng.randint(0, 1) :]]),
            lambda: "\n".join(lines[:line] + lines[line + 1 :]),
            lambda: "\n".join(
                [*lines[:line], rng.choice(lines + donor.split("\n")), *lines[line:]]
            ),
            lambda: replace_one(r"(?<![a-z.\d])\d+", NUMBERS),
            lambda: replace_one(r", ?[%\w.]+(?: ?= ?(?:\{[^{}]*\}|\[[^\[\]]*\]|[%\w.]+))?", [""]),
            lambda: swap_alike(r"[A-Za-z_]+"),
            lambda: swap_alike(r"%[\w.]+|(?<=[( ])[a-z]\w*(?=[,)])"),
            lambda: swap_alike(r"[a-z-]+(?=\()|\w*hlo\.\w+"),
            lambda: swap_alike(r"\{[^{}\n]*\}|\[[^\[\]\n]*\]|\([^()\n]*\)"),
            lambda: swap_alike(types),
            lambda: everywhere(types),
            lambda: everywhere(r"pred|bf16|ui\d+|[fsuci]\d\d?"),
        ]
    )()


def outcome(text, format):
    """The name of the error that `text` gives, or `module`. Any exception is a fault."""
    try:
        module = parse(text, "fuzz", format)
    except xhlo.Error as error:
        if not (error.place and str(error).startswith("fuzz")):
            raise
        return type(error).__name__
    own = printed(module)
    assert printed(parse(own, format="xhlo")) == own
    for form, export in ("hlo", print_hlo), ("stablehlo", print_stablehlo):
        try:
            text = export(module)
        except xhlo.Error:
            continue
        parse(text, format=form)
    return "module"


def inputs(count, seed):
    rng, programs = random.Random(seed), samples()
    for _ in range(count):
        format = rng.choice(list(programs))
        text, donor = rng.choices(programs[format], k=2)
        for _ in range(rng.choice([1, 1, 1, 2, 3])):
            text = mutate(text, donor, rng)
        yield text, rng.choice([format, None])


def tried(text, format):
    """The outcome, or the fault."""
    try:
        with time_limit(SECONDS_FOR_A_HANG):
            return outcome(text, format)
    except OutOfTime:
        return Fault("a hang", "it does not end")
    except Exception as error:
        return Fault.of(error)


def reduced(text, format, fault):
    def fails(smaller):
        found = tried(smaller, format)
        return isinstance(found, Fault) and found.kind == fault.kind

    return Reducer(text, fails, format).run(as_text=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=20_000)
    parser.add_argument("--seed", type=int, default=1)
    flags = parser.parse_args()
    warnings.simplefilter("error")
    outcomes, faults = Counter(), Counter()
    for text, format in inputs(flags.count, flags.seed):
        if not isinstance(found := tried(text, format), Fault):
            outcomes[found] += 1
            continue
        if not faults[found.kind]:
            print(f"{reduced(text, format, found)}\n{found.text}\n", flush=True)
        faults[found.kind] += 1
    print(f"{flags.count} inputs: {dict(outcomes)}; faults: {dict(faults)}")
    return bool(faults)


if __name__ == "__main__":
    sys.exit(main())
