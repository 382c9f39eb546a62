"""Writes LLVM IR as text, which is what llvmlite hands to LLVM in any case.

Its own builder costs ten times as much an instruction, and has no vector intrinsics.
"""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import contextmanager
from functools import lru_cache
from typing import TypeAlias

from xhlo.dialects.types.counts import ceil_div

_SUFFIXES = {"half": "f16", "float": "f32", "double": "f64", "ptr": "p0"}


def vector_type(scalar: str, lanes: int) -> str:
    return f"<{lanes} x {scalar}>" if lanes else scalar


class Value:
    """Prints as an operand: `<8 x float> %3`. With no lanes it is a scalar, the same in each."""

    __slots__ = ("lanes", "name", "scalar", "type")

    def __init__(self, scalar: str, name: str, lanes: int = 0) -> None:
        self.scalar, self.name, self.lanes = scalar, name, lanes
        self.type = f"<{lanes} x {scalar}>" if lanes else scalar

    @property
    def suffix(self) -> str:
        """The type as the name of an intrinsic spells it."""
        return f"v{self.lanes}" * (self.lanes > 0) + _SUFFIXES.get(self.scalar, self.scalar)

    @property
    def is_number(self) -> bool:
        """Of an integer: whether it is a literal."""
        return self.name[0] in "-0123456789"

    def __str__(self) -> str:
        return f"{self.type} {self.name}"


Values: TypeAlias = Sequence[Value]


def record_type(values: Values) -> str:
    return f"{{{', '.join(value.type for value in values)}}}"


@lru_cache(maxsize=1024)
def integer(value: int, scalar: str = "i64") -> Value:
    half = 1 << int(scalar[1:]) - 1
    return Value(scalar, str((value + half) % (2 * half) - half))


def integers(values: Iterable[int], scalar: str = "i32") -> Value:
    return _integers(tuple(values), scalar)


@lru_cache(maxsize=1024)
def _integers(values: tuple[int, ...], scalar: str) -> Value:
    items = ", ".join(str(integer(value, scalar)) for value in values)
    return Value(scalar, f"<{items}>" if any(values) else "zeroinitializer", len(values))


class Module:
    """Functions, declarations and globals, each kept once under its name."""

    def __init__(self) -> None:
        self.parts: dict[str, object] = {}

    def table(self, data: bytes) -> Value:
        """A constant array of bytes, which is named after them."""
        name = f"table_{hashlib.sha256(data).hexdigest()[:32]}"
        escaped = "".join(f"\\{byte:02x}" for byte in data)
        body = f'[{len(data)} x i8] c"{escaped}"'
        self.parts[name] = f"@{name} = private unnamed_addr constant {body}, align 16"
        return Value("ptr", f"@{name}")

    def __str__(self) -> str:
        return "\n\n".join(map(str, self.parts.values())) + "\n"


class Function:
    """A function being written. Pure instructions that repeat are emitted once."""

    def __init__(self, module: Module, name: str, heading: str, is_for_cpu: bool = False) -> None:
        module.parts[name] = self
        self.module, self.heading, self._is_for_cpu = module, heading, is_for_cpu
        self.label = "entry"
        self._allocas: list[str] = []
        self._lines: list[str] = []
        self._known: dict[str, Value] = {}
        self._count = self._loops = 0

    def __str__(self) -> str:
        # Otherwise a spilled vector may straddle cache lines, which has cost a loop 40%.
        heading = self.heading + " alignstack(64)" * self._is_for_cpu
        return "\n".join([f"define {heading} {{", "entry:", *self._allocas, *self._lines, "}"])

    def fresh(self, prefix: str = "%v") -> str:
        self._count += 1
        return f"{prefix}{self._count}"

    def line(self, text: str) -> None:
        self._lines.append(f"  {text}")

    def effect(self, scalar: str, lanes: int, text: str) -> Value:
        """An instruction that has a result, and must be emitted."""
        self._count += 1
        name = f"%v{self._count}"
        self._lines.append(f"  {name} = {text}")
        return Value(scalar, name, lanes)

    def pure(self, scalar: str, lanes: int, text: str) -> Value:
        if (value := self._known.get(text)) is None:
            value = self._known[text] = self.effect(scalar, lanes, text)
        return value

    def alloca(self, size: int, alignment: int = 64) -> Value:
        name = self.fresh()
        self._allocas.append(f"  {name} = alloca [{size} x i8], align {alignment}")
        return Value("ptr", name)

    def splat(self, value: Value, lanes: int) -> Value:
        if value.lanes or not lanes:
            return value
        if value.name[0] not in "%@":
            return Value(value.scalar, f"splat ({value})", lanes)
        first = self.pure(
            value.scalar, 1, f"insertelement <1 x {value.scalar}> poison, {value}, i32 0"
        )
        return self.shuffle(first, [0] * lanes)

    def alike(self, *values: Value) -> Values:
        """The values, with scalars among vectors made vectors too."""
        lanes = max([value.lanes for value in values])
        return [self.splat(value, lanes) for value in values] if lanes else values

    def binary(self, opcode: str, a: Value, b: Value, scalar: str | None = None) -> Value:
        if a.lanes != b.lanes:
            a, b = self.splat(a, b.lanes), self.splat(b, a.lanes)
        return self.pure(scalar or a.scalar, a.lanes, f"{opcode} {a.type} {a.name}, {b.name}")

    def compare(self, test: str, a: Value, b: Value) -> Value:
        return self.binary(f"icmp {test}", a, b, "i1")

    def select(self, condition: Value, a: Value, b: Value) -> Value:
        _, a, b = self.alike(condition, a, b) if condition.lanes else (condition, *self.alike(a, b))
        return self.pure(a.scalar, a.lanes, f"select {condition}, {a}, {b}")

    def cast(self, opcode: str, value: Value, scalar: str, lanes: int | None = None) -> Value:
        lanes = value.lanes if lanes is None else lanes
        if (scalar, lanes) == (value.scalar, value.lanes):
            return value
        return self.pure(scalar, lanes, f"{opcode} {value} to {vector_type(scalar, lanes)}")

    def resize(self, value: Value, scalar: str) -> Value:
        """A signed integer at another width."""
        if scalar == value.scalar:
            return value
        return self.cast(
            "sext" if int(scalar[1:]) > int(value.scalar[1:]) else "trunc", value, scalar
        )

    def shuffle(self, a: Value, picks: Iterable[int], b: Value | None = None) -> Value:
        mask = integers(picks)
        return self.pure(
            a.scalar, mask.lanes, f"shufflevector {a}, {b or a.type + ' poison'}, {mask}"
        )

    def concatenate(self, vectors: Values) -> Value:
        if len(vectors) == 1:
            return vectors[0]
        middle = ceil_div(len(vectors), 2)
        a, b = self.concatenate(vectors[:middle]), self.concatenate(vectors[middle:])
        padded = self.shuffle(b, (min(k, b.lanes - 1) for k in range(a.lanes)))
        return self.shuffle(a, range(a.lanes + b.lanes), b if a.lanes == b.lanes else padded)

    def lane(self, vector: Value, position: Value) -> Value:
        return self.pure(vector.scalar, 0, f"extractelement {vector}, {position}")

    def vector(self, parts: Values) -> Value:
        whole = Value(parts[0].scalar, "poison", len(parts))
        for k, part in enumerate(parts):
            whole = self.pure(whole.scalar, whole.lanes, f"insertelement {whole}, {part}, i32 {k}")
        return whole

    def any(self, mask: Value) -> Value:
        return (
            self.call("i1", 0, f"llvm.vector.reduce.or.{mask.suffix}", [mask])
            if mask.lanes
            else mask
        )

    def offset(self, pointer: Value, scalar: str, count: Value) -> Value:
        """The address `count` elements of type `scalar` further on."""
        if count.name == "0":
            return pointer
        return self.pure(pointer.scalar, count.lanes, f"getelementptr {scalar}, {pointer}, {count}")

    def load(self, scalar: str, pointer: Value, alignment: int, lanes: int = 0) -> Value:
        return self.effect(
            scalar, lanes, f"load {vector_type(scalar, lanes)}, {pointer}, align {alignment}"
        )

    def store(self, value: Value, pointer: Value, alignment: int) -> None:
        self.line(f"store {value}, {pointer}, align {alignment}")

    def call(
        self, scalar: str, lanes: int, callee: str | Value, arguments: Values, suffix: str = ""
    ) -> Value:
        """Calls a function by its address or its name, which is declared if need be."""
        type = vector_type(scalar, lanes)
        if isinstance(callee, str):
            if callee not in self.module.parts:
                types = ", ".join(argument.type for argument in arguments)
                self.module.parts[callee] = f"declare {type} @{callee}({types})"
            callee = Value("ptr", f"@{callee}")
        text = f"call {type} {callee.name}({', '.join(map(str, arguments))}){suffix}"
        if scalar != "void":
            return self.effect(scalar, lanes, text)
        self.line(text)
        return Value("void", "")

    def call_for(self, like: Values, callee: str | Value, arguments: Values) -> Values:
        """Calls a function that gives several values, of the types of `like`."""
        record = self.call(record_type(like), 0, callee, arguments)
        return [
            self.pure(model.scalar, model.lanes, f"extractvalue {record}, {k}")
            for k, model in enumerate(like)
        ]

    def give(self, values: Values) -> None:
        """Returns several values."""
        record = Value(record_type(values), "poison")
        for k, value in enumerate(values):
            record = self.pure(record.scalar, 0, f"insertvalue {record}, {value}, {k}")
        self.line(f"ret {record}")

    def intrinsic(self, name: str, *arguments: Value) -> Value:
        """An intrinsic whose arguments and result all have one type."""
        first, *_ = widened = self.alike(*arguments)
        return self.call(first.scalar, first.lanes, f"llvm.{name}.{first.suffix}", widened)

    def begin(self, label: str) -> None:
        self._lines.append(f"{label}:")
        self.label = label

    @contextmanager
    def scope(self) -> Generator[None]:
        """Around code that does not dominate what follows it."""
        count = len(self._known)
        yield
        while len(self._known) > count:
            self._known.popitem()

    def _phi(self, model: Value, sources: Iterable[tuple[Value, str]]) -> str:
        return f"phi {model.type} " + ", ".join(f"[{v.name}, %{label}]" for v, label in sources)

    def branch(
        self,
        condition: Value,
        then: Callable[[], Values],
        otherwise: Callable[[], Values],
        is_rare: bool = False,
    ) -> Values:
        labels, end = [self.fresh("then"), self.fresh("else")], self.fresh("join")
        weights = ', !prof !{!"branch_weights", i32 1, i32 2000}' if is_rare else ""
        self.line(f"br {condition}, label %{labels[0]}, label %{labels[1]}{weights}")
        arms: list[list[tuple[Value, str]]] = []
        for label, arm in zip(labels, (then, otherwise), strict=True):
            self.begin(label)
            with self.scope():
                values = arm()
            arms.append([(value, self.label) for value in values])
            self.line(f"br label %{end}")
        self.begin(end)
        return [
            self.effect(a[0].scalar, a[0].lanes, self._phi(a[0], (a, b)))
            for a, b in zip(*arms, strict=True)
        ]

    def leave_if(self, condition: Value, status: Value) -> None:
        leave, stay = self.fresh("leave"), self.fresh("stay")
        self.line(f"br {condition}, label %{leave}, label %{stay}")
        self.begin(leave)
        self.line(f"ret {status}")
        self.begin(stay)

    def repeat(self, first: Values, step: Callable[[Values], tuple[Value, Values]]) -> Values:
        """Runs `step` at least once. It gives whether to go on, and the next values."""
        before, head, end = self.label, self.fresh("loop"), self.fresh("done")
        self.line(f"br label %{head}")
        self.begin(head)
        self._loops += 1
        place = len(self._lines)
        current = [self.effect(value.scalar, value.lanes, "") for value in first]
        again, following = step(current)
        for k, (start, after) in enumerate(zip(first, following, strict=True)):
            self._lines[place + k] += self._phi(start, [(start, before), (after, self.label)])
        self.line(f"br {again}, label %{head}, label %{end}")
        self.begin(end)
        return following

    def count(
        self,
        start: Value,
        stop: Value,
        stride: int,
        first: Values,
        step: Callable[[Value, Values], Values],
        runs: bool,
    ) -> Values:
        """A counted loop. Unless it is known that it `runs`, that is checked first.

        Strength reduction is a fifth of LLVM's work on a CPU's kernel, and helps only innermost
        loops that are not vectorised. So an empty `asm` hides the counters of the others.
        """

        def advance(state: Values) -> tuple[Value, Values]:
            loops, carried = self._loops, step(state[0], state[1:])
            counter = self.binary("add nsw", state[0], integer(stride, start.scalar))
            if self._is_for_cpu and (stride > 1 or self._loops > loops):
                hidden = f'call {counter.type} asm "", "=r,0"({counter}) nounwind memory(none)'
                counter = self.effect(counter.scalar, 0, hidden)
            return self.compare("slt", counter, stop), [counter, *carried]

        def loop() -> Values:
            return self.repeat([start, *first], advance)[1:]

        return (
            loop() if runs else self.branch(self.compare("slt", start, stop), loop, lambda: first)
        )
