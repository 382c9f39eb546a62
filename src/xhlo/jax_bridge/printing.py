"""The text of a module of JAX's. Its large constants stay data, and the text only names them."""

import hashlib
from collections.abc import Iterator
from typing import Any

from xhlo.dialects.types.blobs import Bytes, borrowed, from_hex

_MOST_PRINTED = 1 << 14
"""Elements of one constant."""

_ELIDED = "dense_resource<__elided__>"

_BUFFERED = {"f16", "f32", "f64", *(f"{sign}i{8 << k}" for sign in ("", "u") for k in range(4))}


def text_of(module: Any) -> tuple[str, dict[str, Bytes]]:
    """The text, and the resources that it names. A name is a digest, so the text can be a key."""
    first, *parts = module.operation.get_asm(large_elements_limit=_MOST_PRINTED).split(_ELIDED)
    constants = [op for op in walk(module.operation) if _is_elided(op)] if parts else []
    if len(constants) != len(parts):  # An attribute of some other op was left out too.
        return module.operation.get_asm(), {}
    resources: dict[str, Bytes] = {}
    for k, data in enumerate(map(_bytes_of, constants)):
        name = f"sha256_{hashlib.sha256(data).hexdigest()}"
        resources[name], parts[k] = data, f"dense_resource<{name}>{parts[k]}"
    return "".join([first, *parts]), resources


def walk(op: Any) -> Iterator[Any]:
    """An op of MLIR's and all those inside it, in the order of the text."""
    yield op
    for region in op.regions:
        for block in region:
            for inner in block:
                yield from walk(inner.operation)


def _is_elided(op: Any) -> bool:
    return op.name == "stablehlo.constant" and _ELIDED in op.get_asm(
        large_elements_limit=_MOST_PRINTED, use_local_scope=True
    )


def _bytes_of(constant: Any) -> Bytes:
    if str(constant.result.type.element_type) in _BUFFERED:
        return borrowed(memoryview(constant.attributes["value"]).toreadonly())
    # MLIR's bindings give the elements of other types only as text.
    text: str = constant.get_asm(use_local_scope=True)
    start = text.index('dense<"0x') + len('dense<"0x')
    return from_hex(text, start, text.index('"', start))
