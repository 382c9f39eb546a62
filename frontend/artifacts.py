"""Binary forms of a module, which their makers' readers in jaxlib and JAX turn into text."""

import re
from collections.abc import Callable
from importlib import import_module
from typing import Any

from xhlo.dialects.types.elements import BY_NAME
from xhlo.errors import Error, ParseError, Place, UnsupportedError

PLATFORM_INDEX = "xhlo.platform_index"
"""A custom call that gives the place of our platform in the list that is its config."""

_BYTECODE = b"ML\xefR"
_PROTO = re.compile(rb"\n[^\0][^\0]{0,254}?[\x01-\x08\x0e-\x19]|\n\x01")
_WRAPPER = re.compile(rb"\n([\x80-\xff]{0,4}[\0-\x7f])(?=\n)")
"""An `HloSnapshot` starts with an `HloProto`, that with the module, and that with its name."""

_DTYPES = {"bool": "i1", "f0": "i1", "key_fry": "2xui32", "key_rbg": "4xui32"}


def text_of(data: bytes, filename: str) -> str | None:
    """The text of a module in a binary form, or None if `data` has none of those forms."""
    if data.startswith(_BYTECODE):
        return _read("MLIR bytecode", _bytecode, data, filename)
    if data[2:4] == b"\0\0" and _BYTECODE in data:
        return _read("a serialised jax.export", _exported, data, filename)
    if _PROTO.match(data):
        return _read("an HLO proto", _proto, data, filename)
    return None


def _read(what: str, reader: Callable[[bytes], str], data: bytes, filename: str) -> str:
    try:
        return reader(data)
    except ImportError as error:
        message = f"to read {what}, run `pip install 'xhlo[bytecode]'` ({error})"
        raise UnsupportedError(message, Place(filename)) from None
    except (Error, MemoryError):
        raise
    except Exception as error:  # The readers raise whatever a damaged file leads them to.
        reason = " ".join(str(error).split())[:400]
        message = f"this starts as {what} does, but is damaged or too new for jaxlib: {reason}"
        raise ParseError(message, Place(filename)) from None


def _bytecode(data: bytes) -> str:
    return _printed(_deserialized(data))


def _deserialized(data: bytes) -> Any:
    """A portable artifact is bytecode in the dialect VHLO. Other bytecode passes unchanged."""
    ir, native = import_module("jaxlib.mlir.ir"), import_module("jaxlib._jax")
    context, dialects = ir.Context(), ir.DialectRegistry()
    context.enable_multithreading(False)
    import_module("jaxlib.mlir._mlir_libs._jax_mlir_ext").register_dialects(dialects)
    context.append_dialect_registry(dialects)
    for name in "_stablehlo", "_chlo", "_sdy":
        import_module(f"jaxlib.mlir._mlir_libs.{name}").register_dialect(context)
    import_module("jaxlib.mlir._mlir_libs._mlirHlo").register_mhlo_dialect(context)
    said: list[str] = []

    def note(diagnostic: Any) -> bool:
        said.append(diagnostic.message)
        return True

    with context.attach_diagnostic_handler(note):
        try:
            # The dialect `quant` has no Python module. Only the reader's own passes load it.
            native.mlir.deserialize_portable_artifact(b"module {}", context)
            return native.mlir.deserialize_portable_artifact(data, context)
        except RuntimeError as error:
            raise RuntimeError("; ".join(said) or error) from None


def _printed(module: Any) -> str:
    return module.operation.get_asm(enable_debug_info=True)


def _exported(data: bytes) -> str:
    """`jax.export.deserialize` would need the classes of the model's pytrees, which we ignore."""
    ir, schema = map(import_module, ("jaxlib.mlir.ir", "jax._src.export.serialization_generated"))
    exported = schema.Exported.GetRootAs(data)
    module = _deserialized(exported.MlirModuleSerializedAsNumpy().tobytes())
    dtypes = {getattr(schema.DType, name): name for name in dir(schema.DType) if name[0] != "_"}
    count = exported.InAvalsIdxsLength()
    avals = [exported.UniqueAvals(exported.InAvalsIdxs(k)) for k in range(count)]
    avals = avals or list(map(exported.InAvals, range(exported.InAvalsLength())))
    kept = {exported.ModuleKeptVarIdx(k) for k in range(exported.ModuleKeptVarIdxLength())}
    with module.context, ir.Location.unknown():
        main = ir.SymbolTable(module.operation)["main"]
        if (count := exported.PlatformsLength()) > 1:
            _index_platform(ir, main, b",".join(map(exported.Platforms, range(count))))
        if len(kept) < len(avals):
            types = [
                None if k in kept else ir.Type.parse(_type(aval, dtypes[aval.Dtype()]))
                for k, aval in enumerate(avals)
            ]
            _restore_parameters(ir, main, types)
    return _printed(module)


def _type(aval: Any, dtype: str) -> str:
    sizes = (aval.Shape(d).decode() for d in range(aval.ShapeLength()))
    name = re.sub("^i", "s", dtype).replace("ui", "u").replace("_", "")
    element = _DTYPES.get(dtype.replace("unsafe_", "")) or BY_NAME[name].type
    return f"tensor<{''.join(f'{n}x' if n.isdigit() else '?x' for n in sizes)}{element}>"


def _restore_parameters(ir: Any, main: Any, dropped: list[Any]) -> None:
    """JAX drops the parameters that are not used, and its `call` takes them all the same.

    `dropped` has the type of each such parameter, and None for each of the others.
    """
    block, marks = main.regions[0].blocks[0], _marks(ir, main)
    # The tokens come first.
    for type in [None] * (len(marks) - dropped.count(None)) + dropped:
        if type is None:
            argument = block.arguments[0]
            argument.replace_all_uses_with(block.add_argument(argument.type, argument.location))
            block.erase_argument(0)
            marks.append(marks.pop(0))
        else:
            block.add_argument(type, ir.Location.unknown())
            marks.append(ir.DictAttr.get())
    _retype(ir, main, marks)


def _index_platform(ir: Any, main: Any, platforms: bytes) -> None:
    """The caller need not pass the first parameter, as we know what it counts."""
    block, marks = main.regions[0].blocks[0], _marks(ir, main)
    texts = {"call_target_name": PLATFORM_INDEX, "backend_config": platforms}
    call = ir.Operation.create(
        "stablehlo.custom_call",
        [block.arguments[0].type],
        attributes={name: ir.StringAttr.get(text) for name, text in texts.items()},
        ip=ir.InsertionPoint.at_block_begin(block),
    )
    block.arguments[0].replace_all_uses_with(call.result)
    block.erase_argument(0)
    _retype(ir, main, marks[1:])


def _marks(ir: Any, main: Any) -> list[Any]:
    if "arg_attrs" in main.attributes:
        return list(main.attributes["arg_attrs"])
    return [ir.DictAttr.get()] * len(main.regions[0].blocks[0].arguments)


def _retype(ir: Any, main: Any, marks: list[Any]) -> None:
    block, attributes = main.regions[0].blocks[0], main.attributes
    results = attributes["function_type"].value.results
    attributes["function_type"] = ir.TypeAttr.get(
        ir.FunctionType.get(list(block.arguments.types), results)
    )
    attributes["arg_attrs"] = ir.ArrayAttr.get(marks)


def _proto(data: bytes) -> str:
    hlo = import_module("jaxlib._hlo")
    while wrapper := _WRAPPER.match(data):
        length = sum((byte & 0x7F) << 7 * k for k, byte in enumerate(wrapper[1]))
        data = data[wrapper.end() : wrapper.end() + length]
    options = hlo.HloPrintOptions()
    options.print_large_constants = True
    return hlo.HloModule.from_serialized_hlo_module_proto(data).to_string(options)
