"""Takes quantisation out of types, and notes it on the statements that have to obey it.

    %y = stablehlo.tanh %x : tensor<4x!quant.uniform<i8:f32, 0.5>>

then has the type `tensor<4xi8>`. The importer compares only those plain types. So it is checked
here that a value keeps its quantisation wherever it is merely handed on.
"""

from collections import ChainMap
from collections.abc import Callable, Mapping, Sequence
from copy import copy
from dataclasses import replace
from itertools import chain
from typing import NoReturn

from xdsl.dialects.builtin import TensorType, TupleType
from xdsl.ir import Attribute

from xhlo.dialects.hlo.base import tuple_type
from xhlo.dialects.types.arrays import element_of, is_array, shape_of, tensor
from xhlo.frontend.stablehlo.rules.quantized import FOLDING
from xhlo.frontend.stablehlo.syntax.bounds import bounds_of, marked
from xhlo.frontend.stablehlo.syntax.quantization import quantizations
from xhlo.frontend.stablehlo.syntax.statements import Body, Quantized, Statement
from xhlo.frontend.stablehlo.syntax.types import Signature

Types = Sequence[Attribute]

_FORWARDING = (
    *("tuple", "optimization_barrier", "while", "sort", "async_done", "copy", "tensor.cast"),
    *("sdy.sharding_constraint", "sdy.reshard"),
)
"""Ops whose results have the types of their operands."""

_OBLIVIOUS = (
    *_FORWARDING,
    *("get_tuple_element", "if", "case", "func.call", "composite", "map", "scan", "fusion"),
    *("async_start", "sdy.named_computation", "sdy.manual_computation"),
    *("custom_call", "infeed", "outfeed", "send", "recv", "check.expect_eq"),
    *("check.expect_eq_const", "constant", "bitcast_convert", "get_dimension_size"),
)
"""Ops that see only the integers of a quantised tensor."""


class Eraser:
    def __init__(
        self, functions: Mapping[str, Statement], fail: Callable[[Statement, str], NoReturn]
    ) -> None:
        self._signatures = {k: f.attributes.get("function_type") for k, f in functions.items()}
        self._fail = fail

    def function(self, function: Statement) -> Statement:
        signature = function.attributes.get("function_type")
        if not (isinstance(signature, Signature) and function.bodies):
            return function
        body, taken, returned = self._body(function.bodies[0], ChainMap())
        self._require_same(function, "an argument", taken, signature.inputs)
        self._require_same(function, "a returned value", returned, signature.outputs)
        attributes = copy(function.attributes)
        attributes["function_type"] = Signature(*map(_erased_all, signature))
        return replace(function, attributes=attributes, bodies=[body])

    def _body(self, body: Body, outer: ChainMap[str, Attribute]) -> tuple[Body, Types, Types]:
        """The plain body, and the types that the given one takes and returns."""
        scope = outer.new_child(dict(body.arguments))
        statements = [self._statement(statement, scope) for statement in body.statements]
        returned = [scope[x] for last in statements[-1:] for x in last.operands if x in scope]
        plain = Body([(name, _erased(type)) for name, type in body.arguments], statements)
        return plain, [type for _, type in body.arguments], returned

    def _statement(self, statement: Statement, scope: ChainMap[str, Attribute]) -> Statement:
        operands = [scope[name] for name in statement.operands if name in scope]
        declared, results = statement.operand_types, statement.result_types
        self._require_same(statement, "an operand", operands, declared or ())
        bodies = [self._body(body, scope) for body in statement.bodies]
        self._require_results(statement, operands)
        self._require_regions(statement, operands, [Signature(*types) for _, *types in bodies])
        names = (f"{x}#{k}" if k else x for x, count in statement.results for k in range(count))
        scope.update(zip(names, results, strict=False))
        noted = Quantized(*map(quantizations, (operands, results, *(x[1] for x in bodies[-1:]))))
        return replace(
            statement,
            bodies=[body for body, _, _ in bodies],
            operand_types=declared and _erased_all(declared),
            result_types=_erased_all(results),
            quantized=noted if any(chain(*noted)) and statement.kind not in _OBLIVIOUS else None,
            model=None,
        )

    def _require_results(self, op: Statement, operands: Types) -> None:
        same, results = self._require_same, op.result_types
        callee = op.attributes.get("decomposition" if op.kind == "composite" else "callee")
        if isinstance(signature := self._signatures.get(str(callee)), Signature):
            same(op, "an operand", operands, signature.inputs)
            same(op, "a result", results, signature.outputs)
        elif op.kind == "get_tuple_element":
            index, items = op.attributes.get("index"), [*operands, None][0]
            if isinstance(index, int) and isinstance(items, TupleType):
                same(op, "the result", results, items.types.data[index:])
        elif op.kind in _FORWARDING:
            same(op, "a result", results, operands)

    def _require_regions(
        self, op: Statement, operands: Types, regions: Sequence[Signature]
    ) -> None:
        """A reducer has a type of its own. Any other region is given the op's operands."""
        if op.kind == "sort" or op.kind in FOLDING:
            operands = [type for type in operands for _ in range(2)]
        for k, (taken, returned) in enumerate(regions, 1):
            is_reducer = op.kind in FOLDING and k == len(regions)
            given = [*returned] * 2 if is_reducer else operands
            self._require_same(op, "an argument of a region", taken, given)
            if op.kind in ("if", "case") or (k == len(regions) and op.kind != "sort"):
                results = op.result_types
                self._require_same(op, "a result", results, [*returned] * len(results))

    def _require_same(self, op: Statement, what: str, found: Types, expected: Types) -> None:
        """Lists of different lengths are left for the importer to report."""
        for one, other in zip(quantizations(found), quantizations(expected), strict=False):
            if one != other:
                self._fail(op, f"{what} is {one or 'plain'}, expected {other or 'plain'}")


def _erased(type: Attribute) -> Attribute:
    if isinstance(type, TupleType):
        return tuple_type(_erased_all(type.types.data))
    if not any(quantizations([type])):
        return type
    shape, element = shape_of(type), element_of(type)
    plain = tensor(shape, element) if is_array(type) else TensorType(element.type, shape)
    return marked(plain, bounds_of(type))


def _erased_all(types: Types) -> list[Attribute]:
    return list(map(_erased, types))
