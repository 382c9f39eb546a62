"""Exports modules as `hlo-opt` does, and has XLA read and run the text."""

import jax
import numpy as np
import pytest
from differential.xla import as_stablehlo
from jax.extend.backend import get_backend
from jaxlib.xla_client import CompileOptions

import xhlo
from xhlo.driver.stages import passes_to, run_passes
from xhlo.machine.target import Target
from xhlo.tools.hlo_opt import EXPORTS, NOT_FOR_XLA

both_forms = pytest.mark.parametrize("form", EXPORTS)
both_stages = pytest.mark.parametrize("stage", ["hlo", "simplified"])


def exported(source, form, stage="hlo", without=NOT_FOR_XLA):
    module = xhlo.parse(source) if isinstance(source, str) else source.clone()
    Target().attach(module)
    run_passes(
        [step for step in passes_to(stage, module, "cpu") if step.name not in without], module
    )
    text = EXPORTS[form](module)
    assert '"xhlo.' not in text
    return text


def on_xla(text, *arguments):
    backend, options = get_backend("cpu"), CompileOptions()
    options.env_option_overrides = [("xla_backend_optimization_level", 0)]
    executable = backend.compile_and_load(as_stablehlo(text), backend.devices()[:1], options)
    with jax.enable_x64():
        placed = [jax.device_put(array, backend.devices()[0]) for array in arguments]
        return [np.array(result) for result in executable.execute(placed)]
