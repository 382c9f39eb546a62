#!/usr/bin/env python3
"""Assembles the GPU's workloads for several architectures, and lists the kernels that spill.

    python gpu_code.py [--networks DIR] [NAME ...]

It needs ptxas, but no GPU. It fails if ptxas refuses a kernel, or one for the tensor cores spills.
"""

import argparse
import sys
from pathlib import Path

import jax
from gpu_workloads import lowered, suite_with

import xhlo
from xhlo.driver.compiler import lower
from xhlo.lowering.nvptx.resources import resources_of
from xhlo.machine.target import Target

ARCHITECTURES = "sm_80", "sm_90", "sm_90a", "sm_100"


def text_of(workload):
    """The arguments are only traced, since they would fill the memory."""
    functions = []

    def arguments():
        function, arrays = workload.build()
        functions.append(function)
        return arrays

    shapes = jax.eval_shape(arguments)
    return lowered(functions[0], shapes).as_text("hlo")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="workloads (default: all)")
    parser.add_argument("--networks", type=Path, metavar="DIR")
    options = parser.parse_args()
    suite, is_clean = suite_with(options.networks), True
    for name in options.names or suite:
        text, notes = text_of(suite[name]), []
        for arch in ARCHITECTURES:
            target = Target(platform="cuda", gpu_arch=arch)
            program = lower(xhlo.parse(text), target)
            kernels = resources_of(program, target).items()
            for (kernel, used), ir in zip(kernels, program.device_modules, strict=True):
                if used.spilled_bytes:
                    notes.append(f"{kernel} on {arch} spills {used.spilled_bytes} bytes")
                    notes[-1] += " (tensor cores)" * ("mma" in ir)
                    is_clean &= "mma" not in ir
        print(f"{name:26}{len(kernels):4} kernels  {'; '.join(notes)}", flush=True)
    sys.exit(not is_clean)


if __name__ == "__main__":
    main()
