"""The pretty syntax. Most ops are a loose list of operands and attributes, and then types:

    %1 = stablehlo.pad %0, %zero, low = [1], high = [2], interior = [0] : (T, U) -> V

Two tables give those attributes their generic names. The few other ops have a method each, which
is named after the op without its dialect: `slice_form` reads `stablehlo.slice`.
"""

import re
from collections.abc import Mapping, Sequence

from xdsl.dialects.builtin import TensorType
from xdsl.ir import Attribute
from xdsl.utils.hints import isa

from xhlo.dialects.types.arrays import element_of, shape_of, tensor
from xhlo.dialects.types.elements import PRED
from xhlo.errors import UnsupportedError
from xhlo.frontend.stablehlo.syntax.attributes import Dictionary
from xhlo.frontend.stablehlo.syntax.literals import Dense
from xhlo.frontend.stablehlo.syntax.parser import GenericParser
from xhlo.frontend.stablehlo.syntax.quantization import quantizations
from xhlo.frontend.stablehlo.syntax.scanner import WORD
from xhlo.frontend.stablehlo.syntax.statements import OPSETS, Body, Statement
from xhlo.frontend.stablehlo.syntax.types import SIZE_TYPES, Signature

_KEYWORDS: dict[str, dict[str, str]] = {
    "broadcast": {"sizes": "broadcast_sizes"},
    "broadcast_in_dim": {"dims": "broadcast_dimensions"},
    "concatenate": {"dim": "dimension"},
    "convolution": {
        "stride": "window_strides",
        "pad": "padding",
        "lhs_dilate": "lhs_dilation",
        "rhs_dilate": "rhs_dilation",
        "reverse": "window_reversal",
    },
    "dot": {"precision": "precision_config"},
    "dot_general": {"precision": "precision_config"},
    "dynamic_broadcast_in_dim": {"dims": "broadcast_dimensions"},
    "dynamic_iota": {"dim": "iota_dimension"},
    "dynamic_slice": {"sizes": "slice_sizes"},
    "einsum": {"config": "einsum_config"},
    "fft": {"type": "fft_type", "length": "fft_length"},
    "get_dimension_size": {"dim": "dimension"},
    "iota": {"dim": "iota_dimension"},
    "pad": {"low": "edge_padding_low", "high": "edge_padding_high", "interior": "interior_padding"},
    "reverse": {"dims": "dimensions"},
    "rng": {"distribution": "rng_distribution"},
    "rng_bit_generator": {"algorithm": "rng_algorithm"},
    "set_dimension_size": {"dim": "dimension"},
    "transpose": {"dims": "permutation"},
    "unary_einsum": {"config": "einsum_config"},
}
"""The keywords that differ from their attributes' names."""

_UNNAMED: dict[str, tuple[str, ...]] = {
    "compare": ("comparison_direction", "compare_type"),
    "composite": ("name",),
    "custom_call": ("call_target_name",),
    "func.call": ("callee",),
    "sdy.reshard": ("sharding",),
    "sdy.sharding_constraint": ("sharding",),
    "trace": ("tag",),
}
"""The attributes that are written without a keyword, in their order."""

_LEADING = {
    **{"arith.constant": "value", "arith.cmpi": "predicate", "shape.const_shape": "shape"},
    **{"shape.const_size": "value", "shape.const_witness": "passing"},
}
"""The attributes that come before the operands of the ops that compute sizes."""

_IMPLIED_RESULTS = {
    **dict.fromkeys(("tensor.dim", "shape.const_size"), "index"),
    **dict.fromkeys(("shape.index_to_size", "shape.size_to_index"), "index"),
    **dict.fromkeys(("shape.from_extents", "shape.from_extent_tensor"), "!shape.shape"),
    **{
        f"shape.{name}": "!shape.witness"
        for name in (
            *("cstr_broadcastable", "cstr_eq", "cstr_require", "assuming_all", "const_witness"),
            *("is_broadcastable", "shape_eq"),
        )
    },
}

_LISTED_OPERAND = re.compile(
    r"(?:\[\s*)?(%[\w$.-]++(?:#[0-9]++)?)(?!\s*(?:=|:\s*[0-9]))[ \t]*(?:\]|,|\[\])?"
)
_MESSAGE = re.compile(r'(?:error\s*=\s*)?(?="(?:[^"\\\n]|\\.)*+"(?!\s*\())')
_INTEGER = re.compile(r"-?[0-9]{1,19}\b(?!\.)")
_TO = re.compile(r"to\b")
_WITHOUT_RESULTS = ("check.", "sdy.sharding_group", "trace")
_DIALECTS = (*OPSETS, "builtin", "check", "func", "sdy")
_KEYWORD = re.compile(r"([A-Za-z_]\w*)\s*=")
_PUNCTUATION = re.compile(r"[,()]")
_VISIBILITY = re.compile(r"(?:public|private|nested)\b")
_FLOAT_FORMAT = re.compile(r"e([0-9]{1,9})m([0-9]{1,9})")


class Parser(GenericParser):
    def pretty(self, statement: Statement) -> None:
        if self.takes_scalars:
            return self._size_form(statement)
        if statement.name.partition(".")[0] not in _DIALECTS:
            self.fail(f"{statement.name} is not supported", statement.offset, UnsupportedError)
        getattr(self, f"{statement.kind.rpartition('.')[2]}_form", self.usual_form)(statement)

    def usual_form(self, statement: Statement) -> None:
        unnamed = list(_UNNAMED.get(statement.kind, ()))
        while not self.sees((":", "{")):
            if self.sees("%"):
                statement.operands.append(self.operand())
            elif self.match(_PUNCTUATION):
                continue
            elif keyword := self.match(_KEYWORD):
                self._keyword(statement, keyword[1])
            elif unnamed:
                statement.attributes[unnamed.pop(0)] = self.attribute()
            else:
                self.fail_expecting("an operand, an attribute or ':'")
        self._tail(statement)

    def _size_form(self, statement: Statement) -> None:
        """An op of `SIZE_DIALECTS`. Its result's type is the last that it names, or is implied."""
        kind, implied = statement.kind, _IMPLIED_RESULTS.get(statement.kind)
        if kind == "arith.constant" and self.sees(("dense", "{")):
            return self.constant_form(statement)
        if kind == "shape.assuming_yield":
            return self.return_form(statement)
        if name := _LEADING.get(kind):
            statement.attributes[name] = self._leading_attribute()
            self.accept(",")
        while operand := self.match(_LISTED_OPERAND):
            statement.operands.append(operand[1].removesuffix("#0"))
        if self.match(_MESSAGE):
            statement.attributes["msg" if kind.endswith("require") else "error"] = self.string()
        if kind == "shape.assuming":
            statement.result_types = self.result_types() if self.accept("->") else ()
            return statement.bodies.append(self.body())
        self.optional_attributes(statement)
        types = self.types() if self.accept(":") else []
        if self.accept("->") or self.match(_TO):
            statement.result_types = [self.type()]
        elif types and kind in ("tensor.extract", "arith.cmpi") and types[0].name == "tensor":
            is_test = kind == "arith.cmpi"
            shape, element = (shape_of(types[0]), PRED) if is_test else ((), element_of(types[0]))
            statement.result_types = [TensorType(element.type, shape)]
        else:
            statement.result_types = [SIZE_TYPES[implied]] if implied else types[-1:]
            self.has_open_types |= implied == "!shape.shape"
        if kind == "arith.constant" and not types:
            statement.result_types = [SIZE_TYPES["!shape.witness"]]  # It is true or false.

    def _leading_attribute(self) -> object:
        """The type after a number is left for the op."""
        number = self.match(_INTEGER)
        return int(number[0]) if number else self.attribute()

    def _keyword(self, statement: Statement, keyword: str) -> None:
        if keyword == "format":
            bits = self.read(_FLOAT_FORMAT, "a format such as e5m10")
            statement.attributes |= {"exponent_bits": int(bits[1]), "mantissa_bits": int(bits[2])}
            return
        names = _KEYWORDS.get(statement.kind, {})
        value = self.convolution_labels() if keyword == "dim_numbers" else self.attribute()
        entries: Mapping[str, object] = {keyword: value}
        if keyword == "window" and isinstance(value, Dictionary):
            if unknown := value.keys() - names.keys():
                self.fail(f"a window has no field {min(unknown)}", statement.offset)
            entries = value
        elif keyword in ("batching_dims", "contracting_dims"):
            if not isa(value, tuple[tuple[int, ...], tuple[int, ...]]):
                self.fail(f"{keyword} must be two lists, such as [0] x [1]", statement.offset)
            role = keyword.removesuffix("_dims")
            entries = {f"lhs_{role}_dimensions": value[0], f"rhs_{role}_dimensions": value[1]}
        self.add_attributes(statement, {names.get(key, key): each for key, each in entries.items()})

    def _tail(self, statement: Statement) -> None:
        """Attributes, and then either a signature or the types that imply the others."""
        self.optional_attributes(statement)
        self.expect(":")
        types = self.types()
        if self.accept("->"):
            statement.operand_types, statement.result_types = types, self.result_types()
            return
        if not statement.kind.startswith(_WITHOUT_RESULTS):
            statement.result_types = types[-1:]
        if statement.kind not in ("complex", "tuple"):
            statement.operand_types = types + types[-1:] * (len(statement.operands) - len(types))
            del statement.operand_types[len(statement.operands) :]

    def _typed_operands(self, statement: Statement) -> list[Attribute]:
        """`%a, %b {attributes} : T, U`, or nothing."""
        if not self.sees("%"):
            return []
        statement.operands = self.separated(self.operand)
        self.optional_attributes(statement)
        self.expect(":")
        types = statement.operand_types = self.types()
        return types

    def _keyword_attributes(self, statement: Statement) -> None:
        if self.accept("attributes"):
            self.add_attributes(statement, self.dictionary())

    def module_form(self, statement: Statement) -> None:
        if self.sees("@"):
            statement.attributes["sym_name"] = self.symbol()
        self._keyword_attributes(statement)
        statement.bodies.append(self.body())

    def func_form(self, statement: Statement) -> None:
        if visibility := self.match(_VISIBILITY):
            statement.attributes["sym_visibility"] = visibility[0]
        statement.attributes["sym_name"] = self.symbol()
        inputs = self.listed(self._parameter, "()")
        outputs: Sequence[tuple[str, Attribute, Dictionary]] = ()
        if self.accept("->"):
            if self.sees("("):
                outputs = self.listed(self._parameter, "()")
            else:
                outputs = [("", self.type(), Dictionary())]
        types = ([type for _, type, _ in values] for values in (inputs, outputs))
        statement.attributes["function_type"] = Signature(*types)
        statement.attributes["res_attrs"] = tuple(attributes for _, _, attributes in outputs)
        statement.attributes["arg_attrs"] = tuple(attributes for _, _, attributes in inputs)
        self._keyword_attributes(statement)
        if self.sees("{"):
            statement.bodies.append(self.body([(name, type) for name, type, _ in inputs]))

    def _parameter(self) -> tuple[str, Attribute, Dictionary]:
        if name := self.value() if self.sees("%") else "":
            self.expect(":")
        type = self.type()
        attributes = self.dictionary() if self.sees("{") else Dictionary()
        attributes.location = self.location()
        return name, type, attributes

    def return_form(self, statement: Statement) -> None:
        self.optional_attributes(statement)
        self._typed_operands(statement)

    def optimization_barrier_form(self, statement: Statement) -> None:
        self.optional_attributes(statement)
        if self.accept("("):
            self.expect(")")
        else:
            statement.result_types = self._typed_operands(statement)

    def constant_form(self, statement: Statement) -> None:
        if self.sees("("):
            return self.generic(statement)
        self.optional_attributes(statement)
        start, value = self.offset, self.attribute()
        if not isinstance(value, Dense):
            self.fail("expected a literal such as dense<0> : tensor<i32>", start)
        statement.attributes["value"], statement.result_types = value, [value.type]

    def expect_eq_const_form(self, statement: Statement) -> None:
        statement.operands.append(self.operand())
        self.expect(",")
        statement.attributes["value"] = self.attribute()
        if self.accept(","):
            self.expect("tolerance", "=")
            statement.attributes["tolerance"] = self.attribute()
        self.optional_attributes(statement)

    expect_almost_eq_const_form = expect_eq_const_form

    def get_tuple_element_form(self, statement: Statement) -> None:
        statement.operands.append(self.operand())
        self.expect("[")
        statement.attributes["index"] = self.count()
        self.expect("]")
        self._tail(statement)

    def slice_form(self, statement: Statement) -> None:
        statement.operands.append(self.operand())
        ranges = self.listed(self._range, "[]")
        for k, name in enumerate(("start_indices", "limit_indices", "strides")):
            statement.attributes[name] = tuple(each[k] for each in ranges)
        self._tail(statement)

    def _range(self) -> tuple[int, int, int]:
        start = self.count()
        self.expect(":")
        return start, self.count(), self.count() if self.accept(":") else 1

    def _pair(self, separator: str) -> tuple[str, str]:
        first = self.operand()
        self.expect(separator)
        return first, self.operand()

    def reduce_form(self, statement: Statement) -> None:
        groups = self.separated(lambda: self.listed(lambda: self._pair("init:"), "()"))
        statement.operands = [pair[k] for k in (0, 1) for group in groups for pair in group]
        start = self.offset
        applied = self.read(WORD, "an op")[0] if self.accept("applies") else None
        self.expect("across", "dimensions", "=")
        statement.attributes["dimensions"] = self.attribute()
        self._tail(statement)
        if applied:
            first = next(iter(statement.operand_types or ()), None)
            if first is None or first.name != "tensor":
                self.fail(f"{applied} must be applied to a tensor", start)
            scalar = tensor((), element_of(first))
            if any(quantizations([first])):
                scalar = TensorType(element_of(first).type, (), vars(first)["encoding"])
            statement.bodies.append(_applying(applied, scalar, start))
            return
        self.expect("reducer")
        pairs: list[Sequence[tuple[str, Attribute]]] = []
        while self.sees("("):
            pairs.append(self.listed(self.argument, "()"))
        arguments = [pair[0] for pair in pairs if pair] + [a for pair in pairs for a in pair[1:]]
        statement.bodies.append(self.body(arguments))

    def while_form(self, statement: Statement) -> None:
        start, pairs = self.offset, self.listed(lambda: self._pair("="), "()")
        types = self.types() if self.accept(":") else []
        if len(types) != len(pairs):
            self.fail(f"the loop has {len(pairs)} values, but {len(types)} types", start)
        statement.operands = [initial for _, initial in pairs]
        statement.operand_types = statement.result_types = types
        self._keyword_attributes(statement)
        for keyword in ("cond", "do"):
            self.expect(keyword)
            statement.bodies.append(self.body(list(zip(dict(pairs), types, strict=False))))

    def scan_form(self, statement: Statement) -> None:
        inputs = self.listed(self.operand, "()")
        self.expect("inits")
        inits = self.listed(self.operand, "()")
        statement.operands = [*inputs, *inits]
        statement.attributes["operandSegmentSizes"] = (len(inputs), len(inits))
        self._computation(statement)

    def manual_computation_form(self, statement: Statement) -> None:
        if self.sees("<"):
            self.bracketed_text()
        statement.operands += self.listed(self.operand, "()")
        self._computation(statement)

    named_computation_form = manual_computation_form

    def _computation(self, statement: Statement) -> None:
        while keyword := self.match(_KEYWORD):
            self._keyword(statement, keyword[1])
        self._keyword_attributes(statement)
        arguments = self.listed(self.argument, "()") if self.sees("(") else ()
        statement.bodies.append(self.body(arguments))
        self._tail(statement)

    def mesh_form(self, statement: Statement) -> None:
        statement.attributes["sym_name"] = self.symbol()
        self.expect("=")
        statement.attributes["mesh"] = self.attribute()
        self.optional_attributes(statement)


def _applying(name: str, scalar: Attribute, offset: int) -> Body:
    """The reducer that `applies name` stands for. No text can spell its values' names."""
    apply = Statement(name, offset, [("result", 1)], ["lhs", "rhs"], result_types=[scalar])
    finish = Statement("stablehlo.return", offset, operands=["result"])
    return Body([("lhs", scalar), ("rhs", scalar)], [apply, finish])
