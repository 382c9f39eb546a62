"""The C header. Whatever it takes from a module goes through `names`."""

import re
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import groupby
from typing import NamedTuple

from xhlo.dialects.types.elements import BY_NAME, Kind
from xhlo.errors import UnsupportedError
from xhlo.runtime.abi import ALIGNMENT, KERNEL_STACK_BYTES, Array
from xhlo.runtime.native.standalone import Failure
from xhlo.tools.library.functions import Function, users_calls
from xhlo.tools.library.names import Namer, as_comment, identifier

_C_TYPES = {"pred": "bool", "f32": "float", "f64": "double", "c64": "float", "c128": "double"}

_TEMPLATE = """\
/* Written by hlo-compile, with code for {processors}.
 *
 * Arrays are row-major, with tuples flattened. A complex element is two numbers, and one of a type
 * that C lacks is the low bits of an integer. Results must overlap nothing, except as said below.
 * `scratch` has the function's SCRATCH_BYTES bytes, at a multiple of {macro}_SCRATCH_ALIGNMENT.
 * Threads may call at once, each with its own scratch and {stack} MiB of free stack. */
#ifndef {macro}_H
#define {macro}_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {{
#endif

#define {macro}_SCRATCH_ALIGNMENT {alignment}

/* A run returns 0, the code of a failed custom call, or one of these. */
{failures}

{functions}

/* The processor whose code runs here, or NULL if there is none. XHLO_CPU may name another. */
const char *{name}_processor(void);

/* Sets how many threads share a run, the caller among them, and returns that number. With 0 it is
 * as at first: XHLO_NUM_THREADS, or else the cores that the process may use. */
int {name}_set_threads(int count);

/* Ends the workers, and waits until they are gone. A later run starts new ones. */
void {name}_end_threads(void);
{custom_calls}
#ifdef __cplusplus
}}
#endif

#endif
"""

_CUSTOM_CALLS = """
/* Custom calls, for you to define. `config` has ((const size_t *)config)[-1] bytes, then a NUL. */
"""

_SIZES = """\
/* The sizes of {family}, in the order in which they were given. */
{macros}
static const struct {family}_size {{
{fields}
  int (*run)({types});
}} {family}_sizes[{macro}_SIZE_COUNT] = {{
{rows}
}};"""


class _Parameter(NamedTuple):
    name: str
    numbered: str
    """Such as `result0`. Its macros have both names."""
    type: Array
    c_type: str
    comment: str


def header(name: str, functions: Sequence[Function]) -> str:
    # A macro's name is a function's prefix, a parameter's name and a suffix such as _BYTES.
    prefixes = {prefix for each in functions for prefix in (each.prefix, each.family)}
    numbered = {x for each in functions for role in _numbered(each).values() for x in role}
    stems = Namer(f"{prefix}_{x}" for prefix in prefixes for x in ("scratch", *numbered))
    parts: list[str] = []
    for family, group in groupby(functions, lambda each: each.family):
        sizes = list(group)
        names = _names(sizes, stems)
        parts += (_declaration(each, _parameters(each, names)) for each in sizes)
        parts += [_size_table(family, sizes, names)] if len(sizes) > 1 else []
    fill = partial(
        _TEMPLATE.format,
        name=name,
        macro=name.upper(),
        processors=", ".join(functions[0].variants),
        stack=2 * KERNEL_STACK_BYTES >> 20,
        alignment=ALIGNMENT,
        failures="\n".join(f"#define {name.upper()}_{x.name} ({x.value})" for x in Failure),
        functions="\n\n".join(parts),
    )
    taken, prototypes = set(re.findall(r"\w+", fill(custom_calls=""))), ""
    for target, place in sorted(users_calls(functions).items()):
        if (symbol := f"{name}_{target}") in taken:
            message = f"the custom call {target!r} would be {symbol}, a name of the library's own"
            raise UnsupportedError(message, place)
        prototypes += f"int {symbol}(const char *config, void **buffers);\n"
    return fill(custom_calls=prototypes and _CUSTOM_CALLS + prototypes)


def _numbered(function: Function) -> dict[str, list[str]]:
    signature = function.signature
    sides = {"argument": signature.flat_parameters, "result": signature.flat_results}
    return {role: [f"{role}{k}" for k in range(len(side))] for role, side in sides.items()}


def _spellings(function: Function) -> Iterator[tuple[str, str, str]]:
    """For each array: its role, its numbered name, and its name in the module."""
    sides = function.argument_names, function.result_names
    for (role, numbered), own in zip(_numbered(function).items(), sides, strict=True):
        yield from ((role, x, name) for x, name in zip(numbered, own, strict=True))


def _names(sizes: Sequence[Function], stems: Namer) -> list[str]:
    """The names of a family's parameters in C."""
    prefixes = list(dict.fromkeys([sizes[0].family, *(each.prefix for each in sizes)]))
    return [
        numbered
        if (name := identifier(own, role)) in ("", numbered)
        else stems.take(name, prefixes)
        for role, numbered, own in _spellings(sizes[0])
    ]


def _parameters(function: Function, names: Sequence[str]) -> list[_Parameter]:
    signature, found = function.signature, list[_Parameter]()
    types, count = signature.flat_parameters + signature.flat_results, len(signature.parameters)
    for k, (role, numbered, own) in enumerate(_spellings(function)):
        remarks = [str(types[k])]
        if own not in ("", names[k]):
            remarks.append(as_comment(own))
        if (donor := signature.donors.get(k - count)) is not None:
            remarks.append(f"may be {names[donor]}")
        c_type = f"{'const ' * (role == 'argument')}{_c_type(types[k])} *"
        found.append(_Parameter(names[k], numbered, types[k], c_type, "; ".join(remarks)))
    return found


def _facts(function: Function, parameters: Sequence[_Parameter], by: str) -> dict[str, int]:
    """The numbers that describe a function, with its parameters called by this field of theirs."""
    facts = {"scratch_bytes": function.scratch_bytes}
    for parameter in parameters:
        name, shape = getattr(parameter, by), parameter.type.shape
        facts |= {f"{name}_rank": len(shape)} | {f"{name}_dim{d}": n for d, n in enumerate(shape)}
        facts |= {f"{name}_bytes": parameter.type.nbytes}
    return facts


def _macros(prefix: str, facts: Mapping[str, int]) -> str:
    spelt = {k: f"((size_t){n})" if k.endswith("_bytes") else n for k, n in facts.items()}
    return "\n".join(f"#define {prefix.upper()}_{key.upper()} {n}" for key, n in spelt.items())


def _declaration(function: Function, parameters: Sequence[_Parameter]) -> str:
    facts = _facts(function, parameters, "name") | _facts(function, parameters, "numbered")
    lines = "".join(f"    {x.c_type}{x.name}, /* {x.comment} */\n" for x in parameters)
    macros = _macros(function.prefix, facts)
    return f"{macros}\n\nint {function.prefix}_run(\n{lines}    void *scratch);"


def _size_table(family: str, sizes: Sequence[Function], names: Sequence[str]) -> str:
    """What all sizes agree on are macros, and the rest are fields. Any can use the most scratch."""
    facts = [_facts(each, _parameters(each, names), "name") for each in sizes]
    common = {key: n for key, n in facts[0].items() if all(each[key] == n for each in facts)}
    fields = [key for key in facts[0] if key not in common or key == "scratch_bytes"]
    common |= {"scratch_bytes": max(x.scratch_bytes for x in sizes), "size_count": len(sizes)}
    rows = (
        f"  {{{', '.join(str(own[key]) for key in fields)}, {each.prefix}_run}},"
        for each, own in zip(sizes, facts, strict=True)
    )
    return _SIZES.format(
        family=family,
        macro=family.upper(),
        macros=_macros(family, common),
        fields="\n".join(f"  size_t {key};" for key in fields),
        types=", ".join([*(x.c_type for x in _parameters(sizes[0], names)), "void *"]),
        rows="\n".join(rows),
    )


def _c_type(array: Array) -> str:
    element = BY_NAME[array.element]
    is_signed = element.kind is Kind.SIGNED and element.bits >= 8
    return _C_TYPES.get(element.name, f"{'' if is_signed else 'u'}int{8 * element.size}_t")
