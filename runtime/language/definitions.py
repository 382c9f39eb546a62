"""How Python code declares native functions, variables, and the functions of C libraries."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar, cast

from xhlo.runtime.language.layouts import Items, Prototype, Struct, type_of

T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Any])
S = TypeVar("S", bound=Struct)


@dataclass(eq=False)
class NativeFunction:
    python: Any
    attributes: str = ""
    instructions: str | dict[str, str] | None = None

    @property
    def __name__(self) -> str:
        return self.python.__name__

    @property
    def prototype(self) -> Prototype:
        *parameters, result = map(type_of, self.python.__annotations__.values())
        return Prototype(tuple(parameters), result)


@dataclass(eq=False)
class GlobalVariable:
    struct: Any


@dataclass(eq=False)
class Imported:
    name: str
    annotation: Any

    @property
    def prototype(self) -> Prototype | None:
        return type_of(self.annotation).prototype


def _becomes(**fields: Any) -> Callable[[F], F]:
    return lambda python: cast(F, NativeFunction(python, **fields))


def native(python: F) -> F:
    """Marks a function as native code."""
    return _becomes()(python)


def inlined(python: F) -> F:
    """Marks a function as native code that is copied into its callers."""
    return _becomes(attributes="alwaysinline")(python)


def cold(python: F) -> F:
    """Marks a function as native code that seldom runs, and is not worth the time to optimise."""
    return _becomes(attributes="optnone noinline")(python)


def naked(python: F) -> F:
    """Marks a function whose body is assembly, to which LLVM must add nothing."""
    return _becomes(attributes="naked noinline")(python)


def machine_code(digits: str) -> Callable[[F], F]:
    """Marks a function whose body is these bytes. LLVM can assemble only for its host."""
    code = bytes.fromhex(digits)
    escaped = "".join(f"\\{byte:02x}" for byte in code)
    return _becomes(attributes=f'naked noinline prologue [{len(code)} x i8] c"{escaped}"')


def instructions(anywhere: str = "", **by_architecture: str) -> Callable[[F], F]:
    """Replaces each call of a function by LLVM IR, for what Python has no way to say.

    In the IR, `$x` is the argument `x` with its type. `$result` names the result, and a name
    such as `$result.half` is free for a step on the way.
    """
    return _becomes(instructions=by_architecture or anywhere)


def variable(struct: type[S]) -> S:
    """A global `struct` that starts as zeros. Each `NativeUnit` that uses it has one of its own."""
    return cast(S, GlobalVariable(struct))


def imported(library: type[T]) -> T:
    """Marks a class whose annotations are functions, or addresses, that the linker finds by name.

    A last underscore is not part of the name, so that a keyword can be one.
    """
    for name, annotation in inspect.get_annotations(library).items():
        setattr(library, name, Imported(name.removesuffix("_"), annotation))
    return library()


def on_stack(item: type[T], count: int) -> Items[T]:
    """Room for `count` items, not yet set, until the native function returns."""
    raise NotImplementedError("only native code has a stack to take from")


def address_of(place: object) -> int:
    """Where a field or an item lies."""
    raise NotImplementedError("only native code can take an address")
