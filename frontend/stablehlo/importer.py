"""Statements to a module: functions, the scopes of names, and one rule for each op."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, NoReturn, cast

from xdsl.dialects.builtin import LocationAttr, ModuleOp
from xdsl.dialects.func import FuncOp
from xdsl.ir import Attribute, Block, SSAValue
from xdsl.utils.exceptions import VerifyException

from xhlo.dialects import hlo
from xhlo.dialects.hlo.base import flattened, require_types
from xhlo.dialects.hlo.devices import declare_devices
from xhlo.dialects.hlo.modules import function_of
from xhlo.dialects.ir.graph import all_ops
from xhlo.dialects.ir.op import SettingAttr, require
from xhlo.dialects.ir.places import location_at, name_hint, place_of, placed
from xhlo.dialects.ir.verify import verify
from xhlo.errors import Error, InvalidProgramError, ParseError, Place, UnsupportedError
from xhlo.frontend.bounds import pass_sizes
from xhlo.frontend.harmless import require_harmless
from xhlo.frontend.notes import note_module
from xhlo.frontend.repeats import Repeats
from xhlo.frontend.shardings import mesh_size
from xhlo.frontend.stablehlo.donation import donated_pairs, listed_aliases
from xhlo.frontend.stablehlo.erasure import Eraser
from xhlo.frontend.stablehlo.notes import hints_in, note_entry, unwrap_names
from xhlo.frontend.stablehlo.rules.shapes import WITHIN
from xhlo.frontend.stablehlo.rules.statement_import import Context, StatementImport
from xhlo.frontend.stablehlo.symbolic.waiting import defer, waits
from xhlo.frontend.stablehlo.syntax.attributes import AttributeParser, Dictionary
from xhlo.frontend.stablehlo.syntax.bounds import bounded_dimensions, bounds_of
from xhlo.frontend.stablehlo.syntax.locations import Sources
from xhlo.frontend.stablehlo.syntax.statements import Body, Statement
from xhlo.frontend.stablehlo.syntax.types import Signature
from xhlo.frontend.stablehlo.translation import translate

_TERMINATORS = ("return", "func.return", "sdy.return", "shape.assuming_yield")


class Importer(Context):
    def __init__(self, parser: AttributeParser) -> None:
        super().__init__(has_bounds=parser.has_bounds and parser.pads_to_bounds)
        self._parser = parser
        self._sources = Sources(parser.aliases)
        self._values: dict[str, SSAValue] = {}
        """What is in scope, from the outermost name to the innermost."""
        self._header: Mapping[str, object] = {}
        """The module's attributes."""
        self._repeats = Repeats()
        self._is_symbolic = False
        self._known: list[int] = []
        """The entry's parameters that JAX marks as known to the compiler."""

    def module(self, statements: Sequence[Statement]) -> ModuleOp:
        replicas = partitions = 1
        header: dict[str, object] = {}
        if [(each.kind, len(each.bodies)) for each in statements] == [("builtin.module", 1)]:
            (outer,) = statements
            replicas, partitions = self._count(outer, "replicas"), self._count(outer, "partitions")
            self._require_read(outer, "module")
            statements, header = outer.bodies[0].statements, outer.attributes
        functions: dict[str, Statement] = {}
        for statement in statements:
            if statement.kind == "sdy.mesh":
                name, mesh = (str(statement.attributes.get(key)) for key in ("sym_name", "mesh"))
                self.meshes[name] = mesh
                self._require_read(statement, "sdy.mesh")
                # A module that was lowered for an abstract mesh tells its size only here.
                partitions = max(partitions, mesh_size(mesh))
                continue
            if statement.kind != "func.func":
                self._fail(statement, f"expected a function, found {statement.name}", ParseError)
            name = str(statement.attributes.get("sym_name"))
            if functions.setdefault(name, statement) is not statement:
                self._fail(statement, "the function is defined twice")
        unwrap_names(functions)
        if self._parser.has_quantized_types:
            eraser = Eraser(functions, self._fail)
            functions = {name: eraser.function(each) for name, each in functions.items()}
        roots = {hlo.ENTRY} if hlo.ENTRY in functions else _public(functions)
        self.devices, self._header = (replicas, partitions), header
        declared = {k: f for k, f in functions.items() if k not in roots and not _has_body(f)}
        defined = [(name, each) for name, each in functions.items() if name not in declared]
        module = ModuleOp([self._function(name, each, name in roots) for name, each in defined])
        for op in all_ops(module) if declared else ():
            if isinstance(op, hlo.CallOp) and op.callee in declared:
                raise UnsupportedError(f"the function @{op.callee} has no body", place_of(op))
        module.location = location_at(self._parser.lines.place(0))
        declare_devices(module, replicas, partitions)
        title = str(header.get("sym_name", ""))
        note_module(module, title, hints_in(header), self.meshes, self._parser.text)
        if self._is_symbolic or self._parser.has_open_types or self._known:
            module.attributes[hlo.SYMBOLIC] = SettingAttr(tuple(self._known))
        verify(module, self._repeats.copies)
        return module

    def _count(self, module: Statement, what: str) -> int:
        count = module.attributes.get(f"mhlo.num_{what}", 1)
        if not isinstance(count, int) or count < 1:
            self._fail(module, f"mhlo.num_{what} must be a positive integer")
        return count

    def _require_read(self, statement: Statement, op: str) -> None:
        if unread := statement.attributes.unread:
            require_harmless(unread, op, self._place(statement))

    def _marks(self, function: Statement, name: str, what: str) -> Sequence[Dictionary]:
        """The attributes of each of a function's arguments, or of each of its results."""
        marks = function.attributes.get(name, ())
        if not (isinstance(marks, tuple) and {*map(type, cast(Any, marks))} <= {Dictionary}):
            self._fail(function, f"{name} must be a list of dictionaries")
        entries = cast(Sequence[Dictionary], marks)
        require_harmless({key for entry in entries for key in entry}, what, self._place(function))
        return entries

    def _function(self, name: str, statement: Statement, is_root: bool) -> FuncOp:
        signature = statement.attributes.get("function_type")
        if not isinstance(signature, Signature):
            self._fail(statement, "function_type is missing")
        if not _has_body(statement):
            self._fail(statement, "the function has no body", UnsupportedError)
        body, marks = statement.bodies[0], self._marks(statement, "arg_attrs", "an argument")
        result_marks = self._marks(statement, "res_attrs", "a result")
        self._require_read(statement, "function")
        try:
            block = Block(arg_types=signature.inputs)
            self._check_bounds(block.args, signature.inputs, block, self._location(statement))
            results = self.inline(body, block.args, block)
            require_types("the function returns", results, signature.outputs)
            function, types = function_of(name, block, results, is_root), [x.type for x in results]
            function.location = self._location(statement)
            if is_root:
                self._known = [k for k, mark in enumerate(marks) if "jax.global_constant" in mark]
                aliases = listed_aliases(self._header, block.arg_types, types)
                if pairs := (*aliases,) or donated_pairs(marks, block.arg_types, types):
                    function.attributes[hlo.DONATED] = SettingAttr(pairs)
                musts = {argument for (argument, _), must in aliases.items() if must}
                note_entry(function, (marks, result_marks), self._header, self._sources, musts)
                if self.has_bounds:
                    pass_sizes(
                        function, *([*map(bounded_dimensions, flattened(x))] for x in signature)
                    )
        except (VerifyException, Error) as reason:
            raise placed(reason, self._place(statement)) from None
        assert block.last_op is not None
        block.last_op.location = self._location(body.statements[-1])
        return function

    def inline(self, body: Body, arguments: Sequence[SSAValue], block: Block) -> list[SSAValue]:
        ends_well = body.statements and body.statements[-1].kind in _TERMINATORS
        require(ends_well, "a region must end with a return")
        require_types("the region is given", arguments, [type for _, type in body.arguments])
        outer = len(self._values)
        for (name, _), argument in zip(body.arguments, arguments, strict=True):
            self._define(name, argument)
        last, operands = body.statements[-1], list[SSAValue]()
        for statement in body.statements:
            try:
                operands = [self._values[name] for name in statement.operands]
            except KeyError as missing:
                self._fail(statement, f"{missing.args[0]} is not defined", ParseError)
            try:
                if statement is last:
                    self._require_operands(statement, operands)
                    self._require_read(statement, statement.kind)
                else:
                    self._add(statement, operands, block)
            except (VerifyException, Error) as reason:
                raise placed(reason, self._place(statement)) from None
        while len(self._values) > outer:
            self._values.popitem()
        return operands

    def _add(self, statement: Statement, operands: list[SSAValue], block: Block) -> None:
        location, model = self._location(statement), statement.model
        if model and (op := self._repeats.copy(model, operands, block)):
            for each in (op, *all_ops(op)) if op.regions else (op,):
                each.location = location
            return self._define(statement.results[0][0], op.results[0])
        previous = block.last_op
        results = self._translate(statement, operands, block, location)
        if len(results) == 1 and not isinstance(block.last_op, hlo.SymbolicOp):
            self._repeats.remember(model or statement, operands, results, previous)

    def _require_operands(self, statement: Statement, operands: Sequence[SSAValue]) -> None:
        if statement.operand_types is not None:
            require_types("the operands are", operands, statement.operand_types)

    def _translate(
        self, statement: Statement, operands: list[SSAValue], block: Block, location: LocationAttr
    ) -> list[SSAValue]:
        self._require_operands(statement, operands)
        require(statement.kind not in _TERMINATORS, "a return must be the last op of its region")
        imported = StatementImport(statement, block, location, self)
        if waits(statement, operands, self._parser.has_open_types):
            self._is_symbolic, results = True, defer(imported, operands)
        else:
            results = translate(imported, operands)
        self._check_bounds(results, statement.result_types, block, location)
        named = sum(count for _, count in statement.results)
        if named not in (0, len(results)):
            require(False, f"{statement.name} has {len(results)} results, not {named}")
        unnamed = iter(results)
        for name, count in statement.results:
            for k in range(count):
                self._define(f"{name}#{k}" if k else name, next(unnamed))
        return results

    def _check_bounds(
        self, values: Sequence[SSAValue], types: Sequence[Attribute], block: Block, at: LocationAttr
    ) -> None:
        """Has the refinement of a symbolic module compare the sizes with their declared bounds."""
        if self._parser.pads_to_bounds:
            return
        each = enumerate(map(bounds_of, flattened(types)))
        if bounds := [(k, d, bound) for k, found in each for d, bound in found.items()]:
            block.add_op(op := hlo.SymbolicOp.make(values, op=WITHIN, given=[("bounds", bounds)]))
            op.location = at

    def _define(self, name: str, value: SSAValue) -> None:
        if name in self._values:
            require(False, f"{name} is defined twice")
        self._values[name] = value
        if name[1:2].isalpha() and value.name_hint is None:
            value.name_hint = name_hint(name.removeprefix("%"))

    def _place(self, statement: Statement) -> Place:
        return self._parser.lines.place(statement.offset, statement.label)

    def _location(self, statement: Statement) -> LocationAttr:
        place = partial(self._parser.lines.place, statement.offset, statement.label)
        if not (location := statement.location):
            return location_at(place)
        return location_at(place, self._sources.of(location), self._sources.op_name(location))

    def _fail(
        self, statement: Statement, message: str, error: type[Error] = InvalidProgramError
    ) -> NoReturn:
        raise error(message, self._place(statement)) from None


def _has_body(function: Statement) -> bool:
    return any(body.statements for body in function.bodies)


def _public(functions: dict[str, Statement]) -> set[str]:
    visibilities = ((k, f.attributes.get("sym_visibility", "public")) for k, f in functions.items())
    return {name for name, visibility in visibilities if visibility == "public"}
