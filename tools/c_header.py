"""The header that `hlo-compile` writes. Of the input's names, only custom calls get into it."""

from collections.abc import Sequence

from xhlo.dialects.types.elements import BY_NAME, Kind
from xhlo.runtime.abi import ALIGNMENT, KERNEL_STACK_BYTES, Array
from xhlo.runtime.signature import Signature

_C_TYPES = {"pred": "bool", "f32": "float", "f64": "double", "c64": "float", "c128": "double"}

_TEMPLATE = """\
/* Written by hlo-compile. */
#ifndef {macro}_H
#define {macro}_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {{
#endif

{macros}

/* Computes {signature}, and returns 0 or the code of a failed custom call.
 *
 * Arrays are row-major, with tuples flattened; a complex element is two numbers, and a float that C
 * lacks is its bits. Results must overlap nothing, unless it says so below. `scratch` has
 * {macro}_SCRATCH_BYTES bytes, at a multiple of {macro}_SCRATCH_ALIGNMENT.
 * Threads may call at once, each with its own scratch and {stack} MiB of free stack. */
int {name}_run(
{parameters});
{custom_calls}
#ifdef __cplusplus
}}
#endif

#endif
"""

_CUSTOM_CALLS = """
/* Custom calls, for you to define. `config` has ((const size_t *)config)[-1] bytes, then a NUL. */
"""


def header(name: str, signature: Signature, scratch_bytes: int, targets: Sequence[str]) -> str:
    macro, donors = name.upper(), signature.donors
    macros = {"SCRATCH_BYTES": f"((size_t){scratch_bytes})", "SCRATCH_ALIGNMENT": ALIGNMENT}
    parameters: list[str] = []
    for role, arrays in ("argument", signature.flat_parameters), ("result", signature.flat_results):
        for number, array in enumerate(arrays):
            macros |= _describe(f"{role.upper()}{number}", array)
            qualifier = "const " if role == "argument" else ""
            is_shared = role == "result" and number in donors
            note = f"; may be argument{donors[number]}" if is_shared else ""
            parameters.append(f"{qualifier}{_c_type(array)} *{role}{number}, /* {array}{note} */")
    prototypes = "".join(
        f"int {name}_{target}(const char *config, void **buffers);\n" for target in targets
    )
    return _TEMPLATE.format(
        name=name,
        macro=macro,
        signature=signature,
        stack=2 * KERNEL_STACK_BYTES >> 20,
        macros="\n".join(f"#define {macro}_{key} {value}" for key, value in macros.items()),
        parameters="\n".join(f"    {line}" for line in [*parameters, "void *scratch"]),
        custom_calls=prototypes and _CUSTOM_CALLS + prototypes,
    )


def _describe(prefix: str, array: Array) -> dict[str, object]:
    return {
        f"{prefix}_RANK": len(array.shape),
        **{f"{prefix}_DIM{d}": size for d, size in enumerate(array.shape)},
        f"{prefix}_BYTES": f"((size_t){array.nbytes})",
    }


def _c_type(array: Array) -> str:
    element = BY_NAME[array.element]
    is_signed = element.kind is Kind.SIGNED and element.bits >= 8
    return _C_TYPES.get(element.name, f"{'' if is_signed else 'u'}int{8 * element.size}_t")
