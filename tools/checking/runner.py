"""Runs one module on one platform, from flat arrays to flat arrays."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray
from xdsl.dialects.builtin import ModuleOp

from xhlo.dialects import hlo
from xhlo.dialects.ir.graph import all_ops
from xhlo.dialects.ir.search import ops_in
from xhlo.driver.compiler import compile
from xhlo.driver.options import INTERPRETER
from xhlo.driver.survey import Survey
from xhlo.runtime.abi import Arrays
from xhlo.runtime.function import CompiledFunction
from xhlo.runtime.signature import leaves, nested
from xhlo.tools import feed_files
from xhlo.tools.checking.time_limit import time_limit
from xhlo.tools.checking.trials import Trial
from xhlo.tools.watching import PassRunner

if TYPE_CHECKING:
    from xhlo.driver.interpreted import Observer


@dataclass
class Runner:
    module: ModuleOp
    platform: str
    options: Mapping[str, Any]
    """For `xhlo.compile`."""
    pipeline: PassRunner = field(default_factory=PassRunner)
    """Takes the module through the passes of a compiled platform."""

    @cached_property
    def function(self) -> CompiledFunction:
        if self.platform == INTERPRETER:
            return compile(self.module, INTERPRETER, **self.options)
        with self.pipeline.blaming():
            passes = self.pipeline.as_passes(self.module, self.platform)
            return compile(self.module, self.platform, passes=passes, **self.options)

    @cached_property
    def has_loops(self) -> bool:
        return Survey.of(self.module).has_loops

    @cached_property
    def _draws(self) -> bool:
        """Whether it has the op `rng`, whose numbers differ from call to call."""
        return bool(ops_in(self.module, hlo.RngOp))

    def __call__(self, trial: Trial, limit: float | None = None) -> Arrays:
        """The outputs of a first call, which may take `limit` seconds."""
        function = (replace(self) if self._draws else self).function
        with time_limit(limit):
            return outputs_of(function, trial)

    def observe(self, trial: Trial, observer: "Observer") -> Arrays:
        """Runs it in the interpreter, which shows each op's operands and results."""
        from xhlo.driver.interpreted import InterpretedFunction

        function = replace(self, platform=INTERPRETER).function
        assert isinstance(function, InterpretedFunction)
        # It runs a copy.
        originals = dict(zip(all_ops(function.module), all_ops(self.module), strict=True))
        function.watch(lambda op, operands, results: observer(originals[op], operands, results))
        return outputs_of(function, trial)


def timed_call(function: CompiledFunction, trial: Trial) -> tuple[list[NDArray[Any]], float]:
    """The flat results, and the seconds that they took."""
    feed_files.fill(function, trial.infeed)
    donated = set(function.signature.donors.values())
    flat = (array.copy() if k in donated else array for k, array in enumerate(trial.arrays))
    arguments = nested(function.signature.parameters, flat)
    start = time.perf_counter()
    results = function(*arguments)
    seconds = time.perf_counter() - start
    return list(map(np.asarray, leaves(results))), seconds


def outputs_of(function: CompiledFunction, trial: Trial) -> Arrays:
    """The flat results of one call, and then what it wrote to the outfeed."""
    results, _ = timed_call(function, trial)
    return results + feed_files.joined(feed_files.drain(function))
