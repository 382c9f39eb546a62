"""Writes native code that handles strings and files through libc, with `with` for control flow."""

import re
from collections.abc import Callable, Generator
from contextlib import AbstractContextManager, contextmanager

from xhlo.lowering.llvm.text import Function, Value, Values, integer

TEXT_BYTES = 4096
"""The room in each string, which is that of Linux's longest path."""

_VARIADIC = {"fscanf": "ptr, ptr", "sscanf": "ptr, ptr", "snprintf": "ptr, i64, ptr"}
"""The parameters that come before the `...`."""


def character(text: str) -> Value:
    return integer(ord(text), "i32")


class LibcFunction(Function):
    """As in C, a condition holds unless it is zero or null."""

    def libc(self, result: str, name: str, *arguments: Value | str) -> Value:
        values = [
            self.module.table(each.encode() + bytes(1)) if isinstance(each, str) else each
            for each in arguments
        ]
        if name not in _VARIADIC:
            return self.call(result, 0, name, values)
        parameters, listed = f"({_VARIADIC[name]}, ...)", ", ".join(map(str, values))
        self.module.parts[name] = f"declare {result} @{name}{parameters}"
        return self.effect(result, 0, f"call {result} {parameters} @{name}({listed})")

    def is_true(self, value: Value) -> Value:
        return self.compare("ne", value, value._replace(name="zeroinitializer"))

    @contextmanager
    def when(self, condition: Value) -> Generator[None]:
        end = self.fresh("end")
        self._leave_unless(condition, end)
        with self.scope():
            yield
        self.line(f"br label %{end}")
        self.begin(end)

    def unless(self, condition: Value) -> AbstractContextManager[None]:
        return self.when(self.binary("xor", self.is_true(condition), Value("i1", "true")))

    @contextmanager
    def loop(self) -> Generator[Callable[[Value], None]]:
        """Repeats the block. It gives a function that leaves the loop unless a condition holds."""
        head, end = self.fresh("loop"), self.fresh("end")
        self.line(f"br label %{head}")
        self.begin(head)
        with self.scope():
            yield lambda condition: self._leave_unless(condition, end)
        self.line(f"br label %{head}")
        self.begin(end)

    def _leave_unless(self, condition: Value, end: str) -> None:
        stay = self.fresh("stay")
        self.line(f"br {self.is_true(condition)}, label %{stay}, label %{end}")
        self.begin(stay)

    def long(self, first: Value) -> Value:
        """The address of a new 64-bit variable."""
        self.store(first, variable := self.alloca(8), 8)
        return variable

    def text(self) -> Value:
        """A new, empty string."""
        self.end_at(text := self.alloca(TEXT_BYTES))
        return text

    def end_at(self, place: Value) -> None:
        self.store(integer(0, "i8"), place, 1)

    def format(self, pattern: str, *values: Value) -> Value:
        self.libc("i32", "snprintf", text := self.text(), integer(TEXT_BYTES), pattern, *values)
        return text

    @contextmanager
    def each_place_of(self, text: Value, letter: str) -> Generator[Value]:
        rest = self.long(text)
        with self.loop() as leave_unless:
            place = self.libc("ptr", "strchr", self.load("ptr", rest, 8), character(letter))
            leave_unless(place)
            yield place
            self.store(self.offset(place, "i8", integer(1)), rest, 8)

    def replace(self, text: Value, old: str, new: str) -> None:
        with self.each_place_of(text, old) as place:
            self.store(integer(ord(new), "i8"), place, 1)

    @contextmanager
    def opened(self, path: Value | str) -> Generator[Value]:
        """Skips the block if the file cannot be read."""
        with self.when(file := self.libc("ptr", "fopen", path, "re")):
            yield file
            self.libc("i32", "fclose", file)

    @contextmanager
    def each_line(self, path: str, pattern: str) -> Generator[Values]:
        """Loops over the strings that `fscanf` takes from each line of a file."""
        with self.opened(path) as file, self.loop() as leave_unless:
            fields = [self.text() for _ in re.findall(r"%\d", pattern)]
            count = self.libc("i32", "fscanf", file, pattern, *fields)
            leave_unless(self.compare("eq", count, integer(len(fields), "i32")))
            yield fields
