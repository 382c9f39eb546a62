# pyright: basic
"""All that xhlo needs of JAX and jaxlib beyond their public interface."""

import dataclasses
import inspect
import re
from collections.abc import Callable, Sequence
from functools import partial, wraps
from importlib import import_module
from pathlib import Path
from typing import Any, cast

from xhlo.errors import Place, UnsupportedError

try:
    from jax._src import compiler, core, distributed, source_info_util, stages, xla_bridge
    from jax._src.custom_partitioning import custom_partitioning_p
    from jax._src.interpreters import mlir, pxla
    from jax._src.lax import lax
    from jaxlib import _jax, xla_client  # pyright: ignore[reportAttributeAccessIssue]
    from jaxlib.mlir import ir
    from jaxlib.mlir.dialects import stablehlo
    from jaxlib.mlir.passmanager import PassManager
except ImportError as error:
    raise UnsupportedError(f"this needs JAX 0.10 or later: install xhlo[jax] ({error})") from None

jax: Any = import_module("jax")  # Its own annotations are too loose for a strict checker.

# Our frames are not the user's, and so are never the source of an op.
source_info_util.register_exclusion(str(Path(__file__).parent))


# Standing in for JAX's functions. Each hook is given the original, and the arguments by name.

Hook = Callable[..., Any]


def _intercept(owner: Any, name: str, needed: Sequence[str], hook: Hook) -> None:
    original = getattr(owner, name, None)
    names = [*inspect.signature(original).parameters] if callable(original) else []
    if not original or not {*needed} <= {*names}:
        raise UnsupportedError(f"xhlo does not fit JAX {jax.__version__}, whose {name} has changed")

    @wraps(original)
    def intercepted(*args: Any, **kwargs: Any) -> Any:
        return hook(original, **dict(zip(names, args, strict=False)), **kwargs)

    setattr(owner, name, intercepted)


def on_lowering(is_ours: Callable[[dict[str, Any]], bool]) -> None:
    """Has JAX lower for xhlo, where `is_ours` says so of the function's `compiler_options`."""

    def lower(original: Hook, **given: Any) -> Any:
        if given["lowering_platforms"] is None and is_ours(dict(given["compiler_options_kvs"])):
            given["lowering_platforms"] = ("cpu",)
            given["lowering_parameters"] = dataclasses.replace(
                given["lowering_parameters"], override_lowering_rules=_RULES
            )
        return original(**given)

    needed = "compiler_options_kvs", "lowering_platforms", "lowering_parameters"
    _intercept(pxla, "lower_sharding_computation", needed, lower)


def _unpartitioned(context: Any, *operands: Any, call: Any, **_: Any) -> Any:
    return mlir.lower_fun(core.jaxpr_as_fun(call), multiple_results=True)(context, *operands)


_RULES: Any = (
    # JAX's default rule would write a ragged dot as one dense product for each group.
    (lax.ragged_dot_general_p, partial(lax._ragged_dot_general_lower, platform="cpu")),
    # We compute on whole arrays, so the function itself is all that is needed.
    (custom_partitioning_p, _unpartitioned),
)


def on_compiling(hook: Hook, is_cached: Callable[[Any], bool]) -> None:
    """Gives `hook` each module as JAX wrote it, before jaxlib has expanded the ops of CHLO.

    JAX's persistent cache is asked first, if `is_cached` says so of the `CompileOptions`.
    """

    def look_up(original: Hook, **given: Any) -> Any:
        if is_cached(given["compile_options"]):
            return original(**given)
        return compiler.backend_compile_and_load(*(given[name] for name in outer))

    inner = "backend", "module", "executable_devices", "options", "host_callbacks"
    outer = "backend", "computation", "executable_devices", "compile_options", "host_callbacks"
    _intercept(compiler, "backend_compile_and_load", inner, hook)
    _intercept(compiler, "compile_or_get_cached", outer, look_up)


def on_analyses(find: Callable[[bytes], Any]) -> None:
    """Has `as_text` and its like ask what `find` gives for an executable's fingerprint."""

    def analyse(name: str, original: Hook, self: Any) -> Any:
        found = find(getattr(self.xla_extension_executable(), "fingerprint", b""))
        return getattr(found, name)() if found else original(self)

    for name in "as_text", "cost_analysis", "memory_analysis":
        _intercept(stages.Executable, name, ["self"], partial(analyse, name))


def on_ffi_registration(hear: Callable[[str, Any], None]) -> None:
    """Tells of the name and the capsules of each handler that XLA's CPU has not yet been given."""

    def register(name: str, capsules: Any, platform: str, version: int, *more: Any) -> None:
        original(name, capsules, platform, version, *more)
        if version == 1:
            hear(name, capsules)

    original = xla_client._custom_callback_handler.pop("Host", _jax.register_custom_call_target)
    xla_client.register_custom_type_handler("cpu", _jax.register_custom_type)
    xla_client.register_custom_call_handler("cpu", cast(Any, register))


def on_sharding_inspection(hear: Callable[[bytes, Any], None]) -> None:
    """Tells of each callback of `inspect_array_sharding`, after the config that stands for it."""

    def encode(callback: Any) -> bytes:
        hear(config := original(callback), callback)
        return config

    original = xla_client.encode_inspect_sharding_callback
    xla_client.encode_inspect_sharding_callback = encode


def on_dlpack(is_ours: Callable[[Any], bool], hook: Hook) -> None:
    """Gives `hook` each capsule for our devices, the option `copy`, and what takes it with None."""

    def take(capsule: Any, device: Any, stream: Any, copy: bool | None, *more: Any) -> Any:
        if not is_ours(device.client):
            return original(capsule, device, stream, copy, *more)
        return hook(capsule, copy, partial(original, capsule, device, stream, None, *more))

    original, _jax.dlpack_managed_tensor_to_buffer = _jax.dlpack_managed_tensor_to_buffer, take


# The back end


def register_backend(name: str, make_client: Callable[[], Any]) -> None:
    """It also answers to `cpu`, unless `jax_platforms` names XLA's back end too."""

    def factory() -> Any:
        xla_bridge._backends.setdefault("cpu", client := make_client())
        return client

    xla_bridge.register_backend_factory(name, factory, fail_quietly=False)


def load_plugin(name: str, capsule: object) -> None:
    xla_client.load_pjrt_plugin_with_c_api(name, capsule)
    xla_client.initialize_pjrt_plugin(name)


def plugin_client(name: str) -> Any:
    if distributed.global_state.num_processes > 1:
        raise UnsupportedError("the back end runs in one process, and not under jax.distributed")
    return xla_client.make_c_api_client(name, {})


def default_backend() -> Any:
    return xla_bridge.get_backend()


def parse_options(data: bytes) -> Any:
    return xla_client.CompileOptions.ParseFromString(data)


def devices_of(options: Any) -> tuple[list[int], bytes]:
    """The numbers of the devices in `CompileOptions`, and XLA's proto of them."""
    if (assignment := options.device_assignment) is None:
        return list(range(options.num_partitions)), b""
    # It shows its numbers only in its text: `Computation0{3}`, once for each partition.
    return list(map(int, re.findall(r"\{(\d+)\}", str(assignment)))), assignment.serialize()


def hlo_sharding(text: str) -> Any:
    """From HLO's syntax for a sharding."""
    return xla_client.HloSharding.from_string(text)


def sharding_proto(text: str) -> bytes:
    return hlo_sharding(text).to_proto().SerializeToString()


def sharding_tiles(text: str) -> tuple[Sequence[int], Sequence[int]]:
    """The dimensions and the devices of a sharding in HLO's syntax, unless it is whole."""
    sharding = hlo_sharding(text)
    if not sharding.is_tiled():
        return (), ()
    return sharding.tile_assignment_dimensions(), sharding.tile_assignment_devices()


# MLIR


def parse_module(text: str, like: Any) -> Any:
    return ir.Module.parse(text, like.context)


def read_bytecode(code: bytes) -> Any:
    return stablehlo.deserialize_portable_artifact(mlir.make_ir_context(), code)


def with_propagated_shardings(module: Any) -> Any:
    """A copy in which Shardy has chosen the shardings that were left open, as it does for XLA."""
    copy = module.operation.clone(False)
    PassManager.parse("builtin.module(sdy-propagation-pipeline)", module.context).run(copy)
    return copy


# Tracing


def is_tracing() -> bool:
    """Whether we are under a transformation. The arguments cannot tell: a closure may be traced."""
    return not core.trace_state_clean()


def donated_arguments(jitted: Any) -> tuple[Sequence[int], Sequence[str]]:
    """The positions and the names, of which JAX infers either from the other."""
    return jitted._jit_info.donate_argnums, jitted._jit_info.donate_argnames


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


def caller() -> Place | None:
    """The innermost line of the user's own Python that is running."""
    for frame in inspect.stack(context=0):
        if source_info_util.is_user_filename(frame.filename):
            column = frame.positions and frame.positions.col_offset
            return Place(frame.filename, frame.lineno, (column or 0) + 1)
    return None
