"""`bind`, and its like for constants: work that is the same in every call is done once, ahead."""

import hashlib
from collections.abc import Mapping, MutableMapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

import numpy as np
from xdsl.dialects.builtin import FunctionType, ModuleOp

from xhlo.dialects import hlo
from xhlo.dialects.ir.graph import insert_before
from xhlo.driver.compiler import Recipe, compiling, emit
from xhlo.driver.distributed import connect, together
from xhlo.driver.platforms import PLATFORMS
from xhlo.driver.reading import quoting
from xhlo.driver.stages import advance, apply_verified, has_kernels
from xhlo.driver.survey import Survey
from xhlo.errors import UnsupportedError
from xhlo.machine.target import Target
from xhlo.runtime.abi import Array
from xhlo.runtime.executable import Executable
from xhlo.runtime.function import CompiledFunction
from xhlo.runtime.signature import Signature, leaves

_LOWERING = "hlo-materialize-inits", "hlo-merge-fusions", "hlo-lower-fusions"
"""A user's list of passes is cut before the first of these."""


@dataclass(frozen=True)
class Binding:
    """What a compiled function has bound so far. To bind more, its source is compiled again."""

    recipe: Recipe
    splits: tuple[tuple[int, ...], ...] = ()
    """The positions that each `bind` took from the module that the one before had left."""
    prepared: tuple[Any, ...] = ()
    """The arrays that the code takes after the caller's arguments."""
    shared: MutableMapping[tuple[Array, bytes], Any] | None = None
    """Prepared arrays by their content, which the sizes of a symbolic function mostly share."""

    def __call__(self, signature: Signature, arguments: Mapping[int, Any]) -> CompiledFunction:
        recipe, platform = self.recipe, PLATFORMS[self.recipe.target.platform]
        with compiling(), quoting(recipe.text, recipe.filename), together(recipe.job):
            given, count = signature.pair_some(arguments), len(signature.parameters)
            splits = *self.splits, (*given, *range(count, count + len(self.prepared)))
            parts = cache(partial(_parts, recipe, splits))
            arrays = [platform.place(*leaf) for argument in given.values() for leaf in argument]
            preparation = recipe.cached(lambda: parts()[0], f"prepares {splits}")
            rest = recipe.cached(lambda: parts()[1], f"follows {splits}")
        # Outside `compiling`, since this may take long, and other threads want their collector.
        with together(recipe.job):
            results = platform.load(preparation, recipe.seed)(*arrays, *self.prepared)
            types = preparation.signature.flat_results
            prepared = tuple(map(platform.place, leaves(results), types, map(str, types)))
            if self.shared is not None:
                keys = zip(types, map(_digest, prepared), strict=True)
                prepared = tuple(map(self.shared.setdefault, keys, prepared))
        load = partial(platform.load, seed=recipe.seed, last=prepared)
        function = connect(rest, recipe.job, load)
        function.binder = replace(self, splits=splits, prepared=prepared)
        return function


def _digest(array: Any) -> bytes:
    return hashlib.sha256(np.asarray(array).reshape(-1).view(np.uint8).data).digest()


def _parts(recipe: Recipe, splits: Sequence[Sequence[int]]) -> tuple[Executable, Executable]:
    """The code of the last split's preparation, and that of the rest."""
    from xhlo.lowering.binding.split import split

    module, target, passes = recipe.load_module(), recipe.target, recipe.passes
    cuts = [k for k, step in enumerate(passes or ()) if step.name in _LOWERING]
    if has_kernels(module):
        raise UnsupportedError("bind needs a module whose fusions are yet to be lowered to loops")
    survey = Survey.of(module)
    hlo.entry_of(module).attributes.pop(hlo.BOUNDED, None)  # Its positions are about to move.
    target.attach(module)
    if passes and cuts:
        apply_verified(passes[: cuts[0]], module)
        passes = passes[cuts[0] :]
    else:
        apply_verified(passes or (), module)
        advance(module, "scheduled")
        passes = None if passes is None else ()
    *_, preparation = (split(module, positions) for positions in splits)
    return (
        emit(preparation, Signature.of(preparation), Survey.of(preparation), target, passes),
        emit(module, Signature.of(module), survey, target, passes),
    )


def fold_constants(module: ModuleOp, target: Target) -> None:
    """Compiles and runs the part of a module that reads only constants, and keeps its results."""
    from xhlo.lowering.binding.split import split

    target.attach(module)
    advance(module, "scheduled")
    preparation, entry = split(module, ()), hlo.entry_of(module)
    if not (count := len(hlo.entry_of(preparation).function_type.outputs)):
        return
    executable = emit(preparation, Signature.of(preparation), Survey.of(preparation), target)
    results = leaves(PLATFORMS[target.platform].load(executable, seed=0)())
    body = entry.body.block
    for parameter, array in zip(body.args[-count:], results, strict=True):
        assert body.first_op is not None
        constant = hlo.ConstantOp.holding(np.asarray(array))
        parameter.replace_all_uses_with(insert_before(body.first_op, constant)[0])
        body.erase_arg(parameter)
    entry.function_type = FunctionType.from_lists(body.arg_types, entry.function_type.outputs.data)
