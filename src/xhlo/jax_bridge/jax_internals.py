# pyright: basic
"""All that `xhlo.jit` needs of JAX beyond its public interface."""

import inspect
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any, NoReturn

from jax._src import api_util, config, core, dispatch, pjit, sharding_impls, source_info_util, util
from jax._src.interpreters import mlir
from jax._src.lax import lax
from jax._src.lib import jax_jit
from jax._src.mesh import get_concrete_mesh
from jax._src.tree_util import tracing_registry
from jaxlib import _jax  # pyright: ignore[reportAttributeAccessIssue]
from jaxlib.mlir import ir

from xhlo.errors import Place, UnsupportedError
from xhlo.jax_bridge.printing import text_of

jax: Any = import_module("jax")  # Its own annotations are too loose for a strict checker.

TOKEN: Any = core.abstract_token

SpecialValueError = api_util.InternalFloatingPointError
"""A result holds a NaN under `jax.debug_nans`, or an infinity under `jax.debug_infs`."""

# Our frames are not the user's, and so are never the source of an op.
source_info_util.register_exclusion(str(Path(__file__).parent))


# What selects a program


def is_tracing() -> bool:
    """Whether we are under a transformation. The arguments cannot tell: a closure may be traced."""
    return not core.trace_state_clean()


def configuration() -> Hashable:
    """The settings that change a program or its call, such as `jax_enable_x64` and the mesh."""
    return (
        config.trace_context(),
        get_concrete_mesh(),
        config.debug_nans.value,
        config.debug_infs.value,
        config.no_execution.value,
        config.transfer_guard_host_to_device.value,
    )


def flattener_of(jitted: Any) -> Callable[[Any, Any], tuple[Hashable, list[Any]]]:
    """A function from `args` and `kwargs` to a key and the dynamic leaves.

    The key stands for the static arguments of `jitted`, and for the structure of the others.
    """
    numbers, names = jitted._jit_info.static_argnums, jitted._jit_info.static_argnames
    return lambda args, kwargs: jax_jit.parse_arguments(
        args, tuple(kwargs.values()), tuple(kwargs), numbers, names, tracing_registry
    )


def types_of(leaves: Sequence[Any]) -> Hashable:
    """The type of each leaf, and its sharding if it is committed to its devices."""
    return tuple([(core.typeof(x), getattr(x, "_committed", False) and x.sharding) for x in leaves])


class _Cache(dict):
    cache_clear = dict.clear
    __eq__, __hash__ = object.__eq__, object.__hash__  # pyright: ignore[reportAssignmentType]


def new_cache() -> dict[Any, Any]:
    """A dictionary that `jax.clear_caches` empties."""
    util.register_cache(cache := _Cache(), "xhlo.jit")
    return cache


# Tracing and lowering

_RULES: Any = ((lax.ragged_dot_general_p, partial(lax._ragged_dot_general_lower, platform="cpu")),)
"""JAX's default rule would write a ragged dot as one dense product for each group."""


class Lowering:
    """A function of `jax.jit`, traced for some arguments and lowered for the CPU."""

    def __init__(self, jitted: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> None:
        if config.no_tracing.value:
            raise RuntimeError(f"re-tracing {jitted.__name__}, but 'no_tracing' is set")
        self._traced = jitted.trace(*args, **kwargs)
        _require_arrays(self._traced.jaxpr)
        parameters = mlir.LoweringParameters(override_lowering_rules=_RULES)
        lowered = self._traced.lower(lowering_platforms=("cpu",), _private_parameters=parameters)
        self._computation = lowered._lowering
        self._details = details = self._computation.compile_args
        self.module: Any = lowered.compiler_ir()
        self.text, self.resources = text_of(self.module)
        self.parameters: Sequence[Any] = details["global_in_avals"]
        self.results: Sequence[Any] = details["global_out_avals"]
        self.result_tree: Any = lowered.out_tree
        self.device_count: int = details["num_devices"]
        self.is_committed: bool = details["committed"]
        self.callbacks: Sequence[Callable[..., Any]] = details["host_callbacks"]
        """The Python functions that the custom calls refer to by position."""
        self.constants: Sequence[Any] = self._computation.const_args
        """The first parameters, under `jax_use_simplified_jaxpr_constants`."""
        mutation = details["mut"]
        self.closed_over_references: Sequence[Any] = mutation.in_mut if mutation else ()
        """The last parameters."""
        self.references = [k for k in mutation.out_mut if k is not None] if mutation else []
        """For each of the last results, the parameter whose new value it is."""

    def reparsed(self) -> Any:
        """The module again, with locations that point into `text`."""
        return ir.Module.parse(self.text, self.module.context)

    def result_shardings(self) -> Sequence[Any]:
        """The sharding that `jax.jit` would give each result."""
        plain = jax.sharding.make_single_device_sharding(self._computation._device_list[0])
        asked = [s for kind in ("in", "out", "intermediate") for s in self._shardings(kind)]
        arrays = [aval for aval in self.results if aval is not TOKEN]
        if (
            self.device_count == 1
            and self._details["context_mesh"].empty
            and all(sharding == plain for sharding in asked)
            and all(aval.memory_space is core.MemorySpace.Device for aval in arrays)
        ):
            return [plain] * len(self.results)
        # Only XLA's compiler knows how it propagates shardings. Its code is never run.
        try:
            return self._computation.compile({"xla_backend_optimization_level": 0})._out_shardings
        except jax.errors.JaxRuntimeError as error:
            raise UnsupportedError(f"XLA cannot tell the results' shardings: {error}") from None

    def _shardings(self, kind: str) -> list[Any]:
        shardings = self._details[f"{kind}_shardings"]
        return [s for s in shardings if isinstance(s, jax.sharding.Sharding)]

    def debugger(self) -> Callable[..., list[Any]] | None:
        """What calls a function on leaves with the checks that are switched on, if any are."""
        switches = config.debug_key_reuse, config.debug_nans, config.debug_infs, config.no_execution
        if any(switch.value for switch in switches):
            return partial(_run_checked, self._traced._params)
        return None


def _require_arrays(jaxpr: Any) -> None:
    for aval in (*map(core.typeof, jaxpr.consts), *jaxpr.in_avals, *jaxpr.out_avals):
        if aval is not TOKEN and not _is_one_array(aval):
            message = f"xhlo.jit cannot take or return a value of type {aval}"
            raise UnsupportedError(message, caller())


def _is_one_array(aval: Any) -> bool:
    """A type or a dtype of the user's own is not, nor is a sum that is spread over devices."""
    if aval.is_high or aval.sharding.spec.unreduced:
        return False
    is_a = partial(jax.dtypes.issubdtype, aval.dtype)
    return is_a(jax.dtypes.prng_key) or not is_a(jax.dtypes.extended)


def origin_of(value: Any) -> Any:
    """The traced value that inner calls only handed back as `value`, or else `value` itself."""
    while (call := getattr(value, "parent", None)) and (
        (k := _operand_returned(call, value.val)) is not None
    ):
        value = call.in_tracers[k]
    return value


def _operand_returned(call: Any, result: Any) -> int | None:
    """The position of the operand that an equation returns untouched as `result`."""
    if call.primitive.name not in ("jit", "remat2"):
        return None
    body = call.params["jaxpr"]
    variable = body.outvars[call.outvars.index(result)]
    while variable not in body.invars:
        inner = next((each for each in body.eqns if variable in each.outvars), None)
        if inner is None or (k := _operand_returned(inner, variable)) is None:
            return None
        variable = inner.invars[k]
    return body.invars.index(variable)


# Messages and debugging


def caller() -> Place | None:
    """The innermost line of the user's own Python that is running."""
    for frame in inspect.stack(context=0):
        if source_info_util.is_user_filename(frame.filename):
            column = frame.positions and frame.positions.col_offset
            return Place(frame.filename, frame.lineno, (column or 0) + 1)
    return None


def _run_checked(params: dict[str, Any], run: Callable[..., Any], leaves: Any) -> list[Any]:
    if config.no_execution.value:
        raise RuntimeError(f"calling {params['name']}, but 'no_execution' is set")
    if config.debug_key_reuse.value:
        check = import_module("jax.experimental.key_reuse._core").call_impl_with_key_reuse_checks
        results = check(pjit.jit_p, lambda *leaves, **_: run(leaves), *leaves, **params)
    else:
        results = run(leaves)
    dispatch.check_special("jit", [x for x in results if isinstance(x, jax.Array)])
    return results


def raise_at_first_special_value(
    error: Exception, function: Callable[..., Any], args: Any, kwargs: Any
) -> NoReturn:
    """Runs `function` op by op, so that the `FloatingPointError` comes from the op at fault."""
    api_util.maybe_recursive_nan_check(error, function, args, kwargs)


# Arrays


def assembler(
    aval: Any, sharding: Any, devices: list[Any], is_committed: bool
) -> Callable[[list[Any]], Any]:
    """A function from a NumPy array for each device to a JAX array over the same memory.

    `jax.device_put` is ten times slower, and its result is never weak.
    """
    aval = core.update_aval_with_sharding(aval, sharding)

    def assemble(pieces: list[Any]) -> Any:
        # Without the last option, 64-bit elements are cut to 32 bits unless JAX is in x64 mode.
        return _jax.batched_device_put(
            aval, sharding, pieces, devices, is_committed, enable_x64=True
        )

    if config.transfer_guard_host_to_device.value is None:
        return assemble
    return jax.transfer_guard("allow")(assemble)  # A result is no transfer of the user's.


def key_data_type(aval: Any, sharding: Any) -> tuple[Any, Any]:
    """The type and the sharding of the integers inside an array of random keys."""
    return core.physical_aval(aval), sharding_impls.physical_sharding(aval, sharding)


def keys_from(data: Any, aval: Any) -> Any:
    """Random keys of type `aval`. JAX 0.10.0 has no public way from a dtype to its generator."""
    return jax.random.wrap_key_data(data, impl=aval.dtype._impl)


def content_of(reference: Any) -> Any:
    """The array inside a mutable reference. `reference[...]` would copy it."""
    return reference._refs._buf


def set_content(reference: Any, array: Any) -> None:
    reference._refs._buf = array


def release_deleted() -> None:
    """Has JAX let go of the NumPy arrays behind deleted arrays now, and not at some later call."""
    _jax.collect_garbage()
