"""Types. A dimension written as `?` stays open until the module is refined."""

import re
from collections.abc import Sequence
from typing import NamedTuple, NoReturn

from xdsl.dialects.builtin import DYNAMIC_INDEX, StringAttr, TensorType
from xdsl.ir import Attribute
from xdsl.utils.exceptions import VerifyException

from xhlo.dialects import hlo
from xhlo.dialects.hlo.base import tuple_type
from xhlo.dialects.types.arrays import Dims, tensor
from xhlo.dialects.types.elements import BY_TYPE, PRED, S64, Element, Kind
from xhlo.dialects.types.limits import MAX_NESTING, check_shape
from xhlo.errors import Error, InvalidProgramError, UnsupportedError
from xhlo.frontend.stablehlo.syntax.bounds import marked, read_bounds
from xhlo.frontend.stablehlo.syntax.quantization import read_quantization
from xhlo.frontend.stablehlo.syntax.scanner import Scanner

_ELEMENTS = {
    **{str(type): element for type, element in BY_TYPE.items()},
    **{f"si{each.bits}": each for each in BY_TYPE.values() if each.kind is Kind.SIGNED},
    "index": S64,
}

SIZE_TYPES: dict[str, Attribute] = {
    "index": tensor((), S64),
    "!shape.size": tensor((), S64),
    "!shape.shape": TensorType(S64.type, [DYNAMIC_INDEX]),
    "!shape.witness": tensor((), PRED),
}

_PLAIN_TENSOR = re.compile(r"tensor<[\w?]+(?:<\w+>)?>")
_DIMENSION = re.compile(r"([0-9]{1,18}|[?*])\s*x")
_ELEMENT = re.compile(r"complex\s*<\s*\w+\s*>|!?[A-Za-z][\w.]*")
_BOUNDS = re.compile(r"#\w+\.(?:bounds|type_extensions)(?=<)")
_UNIFORM = re.compile(r"!quant\.uniform(?=\s*<)")
_NAME = re.compile(r"!?[A-Za-z_][\w$.]*")
_UNSUPPORTED = re.compile(r"memref|tf32|f8E5M3FNU|!(?!stablehlo\.)\w+\..*")
"""Types of StableHLO that we lack, and those of other dialects."""


class Signature(NamedTuple):
    inputs: Sequence[Attribute]
    outputs: Sequence[Attribute]


class TypeParser(Scanner):
    def __init__(self, text: str, filename: str) -> None:
        super().__init__(text, filename)
        self.known_types: dict[str, Attribute] = {
            "!stablehlo.token": hlo.TokenType(),
            "!mhlo.token": hlo.TokenType(),
        }
        """Types by their spelling: aliases, and the tensors read so far, which mostly repeat."""
        self.has_quantized_types = self.has_open_types = self.has_bounds = False
        self.pads_to_bounds = True
        """Without it, a bounded dimension is open like any other `?`."""
        self.takes_scalars = False
        """Whether the op being read is of a dialect that has types such as `i32`."""

    def type(self, depth: int = 0) -> Attribute:
        start = self.offset
        if plain := _PLAIN_TENSOR.match(self.text, start):
            if (known := self.known_types.get(plain[0])) is None:
                self.expect("tensor")
                known = self.known_types[plain[0]] = self._tensor()
            self.advance(plain.end())
            return known
        name = self.read(_NAME, "a type")[0]
        if name == "tensor":
            return self._tensor()
        if name == "!quant.uniform":  # Its alias stands for an element type.
            return self._quantized((), self.bracketed_text(), start)
        if name == "tuple":
            self.check_limit("the nesting of tuples", depth + 1, MAX_NESTING, start)
            return tuple_type(self.listed(lambda: self.type(depth + 1), "<>"))
        if name == "!stablehlo.future":
            # An asynchronous op gives its result at once, and a pass decides when to wait for it.
            self.check_limit("the nesting of types", depth + 1, MAX_NESTING, start)
            items = self.listed(lambda: self.type(depth + 1), "<>")
            return items[0] if len(items) == 1 else tuple_type(items)
        if name in SIZE_TYPES or (self.takes_scalars and name in _ELEMENTS):
            self.has_open_types |= name == "!shape.shape"
            return SIZE_TYPES.get(name) or tensor((), _ELEMENTS[name])
        if name not in self.known_types:
            self._refuse(name, "type", start, ": a value is a tensor, a tuple or a token")
        return self.known_types[name]

    def _tensor(self) -> Attribute:
        start = self.offset
        self.expect("<")
        shape: list[int] = []
        while dimension := self.match(_DIMENSION):
            if dimension[1] == "*":
                self.fail("unranked tensors are not supported", dimension.start(), UnsupportedError)
            shape.append(DYNAMIC_INDEX if dimension[1] == "?" else int(dimension[1]))
        element, bounds = self._quantization() or self.element(), dict[int, int]()
        if self.accept(","):
            if not self.match(_BOUNDS):
                self.fail("tensor encodings are not supported", kind=UnsupportedError)
            try:
                bounds = read_bounds(self.bracketed_text(), tuple(shape))
            except VerifyException as reason:
                self.fail(str(reason), start, InvalidProgramError)
        self.expect(">")
        self.has_bounds |= bool(bounds)
        if self.pads_to_bounds:
            shape = [bounds.get(d, size) for d, size in enumerate(shape)]
        self.has_open_types |= DYNAMIC_INDEX in shape
        return marked(self._tensor_of(shape, element, start), bounds)

    def _tensor_of(self, shape: Sequence[int], element: Element | str, start: int) -> Attribute:
        if isinstance(element, str):
            return self._quantized(tuple(shape), element, start)
        if DYNAMIC_INDEX in shape:
            return TensorType(element.type, shape)
        try:
            return tensor(shape, element)
        except UnsupportedError as too_large:
            self.fail(too_large.message, start, UnsupportedError)

    def _quantization(self) -> str:
        """The text in the brackets of a quantised element type, if one or its alias is next."""
        if not (name := self.sees("!") and _NAME.match(self.text, self.offset)):
            return ""
        if self.match(_UNIFORM):
            return self.bracketed_text()
        encoding = getattr(self.known_types.get(name[0]), "encoding", None)
        return encoding.data if isinstance(encoding, StringAttr) and self.match(_NAME) else ""

    def _quantized(self, shape: Dims, text: str, start: int) -> Attribute:
        self.has_quantized_types = True
        try:
            quantization = read_quantization(text)
            if self.text.startswith("<", start):  # An alias has no shape yet.
                quantization.require_shape(shape)
            check_shape([max(size, 0) for size in shape], quantization.storage.size)
        except VerifyException as reason:
            self.fail(str(reason), start, InvalidProgramError)
        except Error as error:
            self.fail(error.message, start, type(error))
        return TensorType(quantization.storage.type, shape, StringAttr(text))

    def element(self) -> Element:
        start, name = self.offset, "".join(self.read(_ELEMENT, "an element type")[0].split())
        if name not in _ELEMENTS:
            self._refuse(name, "element type", start)
        return _ELEMENTS[name]

    def _refuse(self, name: str, what: str, start: int, hint: str = "") -> NoReturn:
        if _UNSUPPORTED.fullmatch(name):
            self.fail(f"the {what} {name} is not supported{hint}", start, UnsupportedError)
        self.fail(f"StableHLO has no {what} {name}{hint}", start, InvalidProgramError)

    def types(self) -> list[Attribute]:
        """A list, in parentheses or not."""
        return list(self.listed(self.type, "()")) if self.sees("(") else self.separated(self.type)

    def result_types(self) -> list[Attribute]:
        return list(self.listed(self.type, "()")) if self.sees("(") else [self.type()]

    def signature(self) -> Signature:
        inputs = self.types()
        self.expect("->")
        return Signature(inputs, self.result_types())
