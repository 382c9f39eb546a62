"""The back end that `JAX_PLATFORMS=xhlo` selects: our PJRT plugin, with what it needs of JAX."""

import hashlib
import os
import pickle
import re
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

from xhlo.dialects.types.arrays import row_major, spell_layout
from xhlo.driver.distributed import connect, connect_threads
from xhlo.driver.platforms import PLATFORMS
from xhlo.errors import ArgumentError, UnsupportedError
from xhlo.jax_bridge import interception, jax_internals
from xhlo.jax_bridge.callbacks import targets_in
from xhlo.jax_bridge.jax_internals import jax
from xhlo.jax_bridge.program import PROGRAMS, Options, Program, Source, is_set, message_of
from xhlo.jax_bridge.shardings import TiledFunction, Tiling
from xhlo.jax_bridge.stub import TOKEN, Value
from xhlo.lowering.llvm.machine import describe_host
from xhlo.runtime import custom_calls, dlpack
from xhlo.runtime.abi import Array
from xhlo.runtime.cache import cache_folder, caching, digest_of, own_code
from xhlo.runtime.callee import Callee, Describer
from xhlo.runtime.pjrt import client
from xhlo.runtime.pjrt.client import Client, Loadable, Port

NAME = "xhlo"


def register() -> None:
    jax_internals.register_backend(NAME, _make_client)


def _make_client() -> Any:
    _load_plugin()
    return jax_internals.plugin_client(NAME)


@cache
def _load_plugin() -> None:
    Options.from_environment()
    interception.install()
    jax_internals.on_dlpack(interception.is_plugin, _from_dlpack)
    with caching(cache_folder()):
        capsule = client.plugin(lambda: Client(_Compiler(), _device_count(), _version()))
    jax_internals.load_plugin(NAME, capsule)


def _from_dlpack(capsule: object, copy: bool | None, take: Callable[[], Any]) -> Any:
    """jaxlib does not tell a plugin whether it must copy, or must not."""
    if (address := dlpack.read(capsule).address) % 16 and copy is False:
        # JAX knows this error by its words.
        raise jax.errors.JaxRuntimeError(f"{address:#x} is not aligned to 16 bytes.")
    array = take()
    if copy is False and array.size and array.unsafe_buffer_pointer() != address:
        raise ValueError("an array that is not row-major requires a copy, but copy=False")
    return jax.device_put(array, may_alias=False) if copy else array


def _device_count() -> int:
    """By the settings of XLA's CPU, of which NumPyro uses the older."""
    flags = os.environ.get("XLA_FLAGS", "")
    forced = re.findall(r"--xla_force_host_platform_device_count=(\d+)", flags)
    asked: int = jax.config.jax_num_cpu_devices
    return asked if asked >= 0 else int(forced[-1]) if forced else 1


def _version() -> str:
    """JAX's persistent cache has it in every key, so it covers all that the code depends on."""
    options = Options.from_environment()
    digest = digest_of(f"{own_code().hex()} {describe_host()} {options}")
    return f"{interception.VERSION_MARK} for {options.platform}, build {digest[:16]}"


class _Compiler:
    def compile(self, code: bytes, format: str, options: bytes) -> Loadable:
        parsed = jax_internals.parse_options(options)
        placement = jax_internals.devices_of(parsed)
        if ticket := dict(parsed.env_option_overrides).get(interception.TICKET_OPTION):
            return _loadable(*interception.TICKETS[ticket], *placement)
        # Someone has called the client directly, and not through JAX.
        if format != "mlir" or parsed.num_replicas > 1:
            raise UnsupportedError("the back end takes only StableHLO, for one replica")
        program = Program.compile(jax_internals.read_bytecode(code), (), Options.from_environment())
        return _loadable(program, message_of, *placement)

    def serialize(self, loadable: Loadable) -> bytes:
        program: Any = loadable.program
        if program.executable is None or is_set("XHLO_PROFILE"):
            raise UnsupportedError("the interpreter's programs, and profiled ones, cannot be saved")
        source = program.source
        resources = {name: bytes(data) for name, data in source.resources.items()}
        parts = source.text, resources, source.boundary, source.options
        placement = loadable.devices, loadable.assignment
        return _version().encode() + pickle.dumps((parts, program.executable, placement))

    def deserialize(self, data: bytes, options: bytes) -> Loadable:
        if not data.startswith(version := _version().encode()):
            raise ArgumentError("the executable is from another build of xhlo, or another machine")
        parts, executable, (devices, assignment) = pickle.loads(data[len(version) :])
        source = Source(*parts)
        load = partial(PLATFORMS[source.options.platform].load, seed=0)
        with custom_calls.registering(targets_in(source.text, ())), caching(cache_folder()):
            if source.ranks:
                function = connect_threads(executable, source.ranks, load)
            else:
                function = connect(executable, None, load)
        if (parsed := jax_internals.parse_options(options)).device_assignment:
            devices, assignment = jax_internals.devices_of(parsed)
        return _loadable(Program(source, function), message_of, devices, assignment)


def _loadable(
    program: Program, describe: Describer, devices: Sequence[int], assignment: bytes
) -> Loadable:
    boundary, function = program.source.boundary, program.function
    if len(devices) != boundary.device_count:
        raise ArgumentError(
            f"the module is for {boundary.device_count} devices, not {len(devices)}"
        )
    sides = [
        list(zip(boundary.parameters, function.signature.flat_parameters, strict=True)),
        list(zip(boundary.results, function.signature.flat_results, strict=True)),
    ]
    inputs, outputs = (
        [
            Tiling.of(x.attributes, boundary.meshes, len(type.shape), len(devices))
            for x, type in side
        ]
        for side in sides
    )
    if len(devices) > 1:
        function = TiledFunction(function, len(devices), inputs, outputs)
    parameters, results = (
        [_port(*pair, tiling, len(devices)) for pair, tiling in zip(side, tilings, strict=True)]
        for side, tilings in zip(sides, (inputs, outputs), strict=True)
    )
    fingerprint = hashlib.sha256(program.source.text.encode()).hexdigest() + f"{id(program):x}"
    PROGRAMS[fingerprint.encode()] = program
    callee = Callee(function, describe)
    return Loadable(
        boundary.name, fingerprint, callee, devices, assignment, parameters, results, program
    )


def _port(value: Value, type: Array, tiling: Tiling, device_count: int) -> Port:
    usual = spell_layout(row_major(len(type.shape)), even_row_major=True)
    layout = value.attributes.get("mhlo.layout_mode", "default").strip('"')
    if layout not in ("default", "auto", usual):
        raise UnsupportedError(f"xhlo's arrays are row-major, and cannot have the layout {layout}")
    tile = Array("token", ()) if value.type == TOKEN else tiling.tile_of(type)
    kind = value.attributes.get("mhlo.memory_kind", "device").strip('"')
    sharding = jax_internals.sharding_proto(str(tiling)) if device_count > 1 else b""
    return Port(tile.element, tile.shape, kind, sharding)
