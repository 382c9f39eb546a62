"""Translates native functions from their Python source to LLVM IR."""

import ast
import builtins
import copy
import ctypes
import typing
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from string import Template
from typing import Any

from xhlo.runtime.language import definitions
from xhlo.runtime.language.body import BodyWriter, Slot, TypedValue, widened
from xhlo.runtime.language.definitions import GlobalVariable, Imported, NativeFunction
from xhlo.runtime.language.layouts import ADDRESS, BOOL, INT, VOID, NativeType, Struct, type_of

_OPERATORS: dict[type[ast.AST], tuple[str, ...]] = {
    ast.Add: ("add", "fadd"),
    ast.Sub: ("sub", "fsub"),
    ast.Mult: ("mul", "fmul"),
    ast.FloorDiv: ("udiv",),
    ast.Mod: ("urem",),
    ast.LShift: ("shl",),
    ast.RShift: ("lshr",),
    ast.BitAnd: ("and",),
    ast.BitOr: ("or",),
    ast.BitXor: ("xor",),
    ast.Eq: ("icmp eq", "fcmp oeq"),
    ast.NotEq: ("icmp ne", "fcmp une"),
    ast.Lt: ("icmp slt", "fcmp olt"),
    ast.LtE: ("icmp sle", "fcmp ole"),
    ast.Gt: ("icmp sgt", "fcmp ogt"),
    ast.GtE: ("icmp sge", "fcmp oge"),
    ast.Is: ("icmp eq",),
    ast.IsNot: ("icmp ne",),
}


def translate(exports: Mapping[str, Any], architecture: str) -> str:
    """A module with the functions and variables of `exports`, by those names, and all they use."""
    module = _Module({member: name for name, member in exports.items()}, architecture)
    for member in exports.values():
        module.constant(member)
    return "\n".join(module.parts)


def declaration(name: str, function: Any) -> str:
    if (prototype := function.prototype) is None:
        return f"@{name} = external global i8"
    types = [type.llvm for type in prototype.parameters] + ["..."] * prototype.takes_more
    return f"declare {prototype.result.llvm} @{name}({', '.join(types)})"


@cache
def _functions_in(file: str) -> dict[str, ast.FunctionDef]:
    tree = ast.parse(Path(file).read_bytes(), file)
    return {node.name: node for node in tree.body if isinstance(node, ast.FunctionDef)}


class _Module:
    def __init__(self, exported: Mapping[object, str], architecture: str) -> None:
        self.architecture, self._exported = architecture, exported
        self.parts: list[str] = []
        self._symbols: dict[object, TypedValue] = {}

    def constant(self, thing: object) -> TypedValue:
        """What a Python object is in native code. It is defined when it is first used."""
        match thing:
            case TypedValue():
                return thing
            case None:
                return TypedValue(ADDRESS, "null")
            case int():
                return TypedValue(BOOL if isinstance(thing, bool) else INT, str(int(thing)))
            case _:
                return self._symbols.get(thing) or self._define(thing)

    def _define(self, thing: object) -> TypedValue:
        def symbol(type: NativeType, name: str) -> TypedValue:
            self._symbols[thing] = TypedValue(type, f"@{self._exported.get(thing, name)}")
            return self._symbols[thing]

        linkage, number = "" if thing in self._exported else "internal", len(self._symbols)
        match thing:
            case str():
                value, data = symbol(ADDRESS, f"text.{number}"), thing.encode() + bytes(1)
                escaped = "".join(f"\\{byte:02x}" for byte in data)
                part = f'{value.name} = private constant [{len(data)} x i8] c"{escaped}"'
            case GlobalVariable(struct):
                value = symbol(type_of(struct), f"{struct.__name__}.{number}")
                memory = f"[{ctypes.sizeof(struct)} x i8] zeroinitializer, align 64"
                part = f"{value.name} = {linkage} global {memory}"
            case Imported(name):
                value = symbol(NativeType("ptr", prototype=thing.prototype), name)
                part = declaration(name, thing)
            case NativeFunction():
                type = NativeType("ptr", prototype=thing.prototype)
                value = symbol(type, f"{thing.__name__}.{number}")
                part = f"define {linkage} {_Translator(self, thing).definition(value.name)}"
            case _:
                raise TypeError(f"{thing!r} is not a constant of native code")
        self.parts.append(part)
        return value


class _Translator:
    def __init__(self, module: _Module, function: NativeFunction) -> None:
        self._module, self._function, self._emit = module, function, BodyWriter()
        self._file = function.python.__code__.co_filename
        self._globals = function.python.__globals__
        self._tree = _functions_in(self._file)[function.python.__name__]
        self._result = (prototype := function.prototype).result
        names = (argument.arg for argument in self._tree.args.args)
        pairs = zip(names, prototype.parameters, strict=True)
        self._parameters = {name: TypedValue(type, f"%{name}") for name, type in pairs}
        self._locals: dict[str, Slot] = {}
        self._loops: list[tuple[str, str]] = []
        """For each loop around the current statement, where `continue` and `break` go."""

    def definition(self, symbol: str) -> str:
        self._block(self._tree.body)
        self._emit.line("ret void" if self._result is VOID else "unreachable")
        parameters = ", ".join(map(str, self._parameters.values()))
        attributes = self._function.attributes
        if self._function.python.__annotations__["return"] is typing.Never:
            attributes += " noreturn"
        return f"{self._result.llvm} {symbol}({parameters}) {attributes} {{\n{self._emit}\n}}"

    def _block(self, statements: Sequence[ast.stmt]) -> None:
        for statement in statements:
            try:
                self._statement(statement)
            except (TypeError, LookupError, AttributeError) as error:
                message = f"in native code: {error}"
                raise SyntaxError(message, (self._file, statement.lineno, 1, None)) from error

    def _statement(self, node: ast.stmt) -> None:
        emit = self._emit
        match node:
            case ast.Expr(value):
                self._evaluate(value)
            case ast.Assign([ast.Tuple(targets)], ast.Tuple(values)):
                for target, value in zip(targets, list(map(self._value, values)), strict=True):
                    self._assign(target, value)
            case ast.Assign([target], value):
                self._assign(target, self._value(value))
            case ast.AnnAssign(ast.Name(name) as target, annotation, ast.expr() as value):
                self._locals[name] = emit.new_local(self._type(annotation))
                self._assign(target, self._value(value))
            case ast.AugAssign(target, operator, value):
                before = emit.load(slot := self._slot(target))
                emit.store(slot, self._operate(operator, before, self._value(value)))
            case ast.If(test, body, orelse):
                otherwise, end = emit.fresh(), emit.fresh()
                emit.jump_unless(self._value(test), otherwise)
                self._block(body)
                emit.jump(end, otherwise)
                self._block(orelse)
                emit.jump(end, end)
            case ast.While(test, body, []):
                head, end = emit.fresh(), emit.fresh()
                emit.jump(head, head)
                emit.jump_unless(self._value(test), end)
                self._loop(body, head, end)
            case ast.For(target, ast.Call(ast.Name("range"), bounds), body, []):
                self._count(target, [self._value(bound) for bound in bounds], body)
            case ast.Continue() | ast.Break():
                emit.jump(self._loops[-1][isinstance(node, ast.Break)])
            case ast.Return(None):
                emit.end_block("ret void")
            case ast.Return(ast.expr() as value):
                emit.end_block(f"ret {emit.convert(self._value(value), self._result)}")
            case _:
                raise TypeError(f"this {type(node).__name__} statement is not in the language")

    def _count(
        self, target: ast.expr, bounds: Sequence[TypedValue], body: Sequence[ast.stmt]
    ) -> None:
        emit, (zero, one) = self._emit, map(self._module.constant, (0, 1))
        start, stop, step = (zero, *bounds, one) if len(bounds) == 1 else (*bounds, one)[:3]
        counter, head, end = emit.new_local(INT), emit.fresh(), emit.fresh()
        emit.store(counter, start)
        emit.jump(head, head)
        emit.jump_unless(self._operate(ast.Lt(), current := emit.load(counter), stop), end)
        emit.store(counter, self._operate(ast.Add(), current, step))
        self._assign(target, current)
        self._loop(body, head, end)

    def _loop(self, body: Sequence[ast.stmt], head: str, end: str) -> None:
        self._loops.append((head, end))
        self._block(body)
        self._loops.pop()
        self._emit.jump(head, end)

    def _assign(self, target: ast.expr, value: TypedValue) -> None:
        if isinstance(target, ast.Name) and target.id not in self._locals | self._parameters:
            self._locals[target.id] = self._emit.new_local(widened(value.type))
        self._emit.store(self._slot(target), value)

    def _slot(self, node: ast.expr) -> Slot:
        if not isinstance(slot := self._evaluate(node), Slot):
            raise TypeError(f"`{ast.unparse(node)}` is not a variable, a field or an item")
        return slot

    def _value(self, node: ast.expr) -> TypedValue:
        return self._read(self._evaluate(node))

    def _read(self, thing: object) -> TypedValue:
        return self._emit.load(thing) if isinstance(thing, Slot) else self._module.constant(thing)

    def _type(self, node: ast.expr) -> NativeType:
        return type_of(eval(ast.unparse(node), self._globals))

    def _evaluate(self, node: ast.expr) -> Any:
        """A `Slot`, a `TypedValue`, or a Python object that is known by now."""
        emit = self._emit
        match node:
            case ast.Name(name):
                for scope in self._locals, self._parameters, self._globals:
                    if name in scope:
                        return scope[name]
                return getattr(builtins, name)
            case ast.Constant(value):
                return value
            case ast.Attribute(value, name):
                if isinstance(owner := self._evaluate(value), Slot | TypedValue | GlobalVariable):
                    return emit.field(self._read(owner), name)
                return getattr(owner, name)
            case ast.Subscript(value, position):
                return emit.item(self._value(value), self._value(position))
            case ast.Call(callee, arguments, keywords):
                return self._call(self._evaluate(callee), arguments, keywords)
            case ast.BinOp(left, operator, right):
                return self._operate(operator, self._value(left), self._value(right))
            case ast.Compare(left, [operator], [right]):
                return self._operate(operator, self._value(left), self._value(right))
            case ast.UnaryOp(ast.USub(), operand):
                return self._operate(ast.Sub(), self._read(0), self._value(operand))
            case ast.UnaryOp(ast.Not(), operand):
                return self._operate(ast.Eq(), self._read(0), self._value(operand))
            case ast.BoolOp(operator, [first, *rest]):
                others = ast.BoolOp(operator, rest) if rest[1:] else rest[0]
                if isinstance(operator, ast.And):
                    return self._choose(first, others, ast.Constant(False), BOOL)
                return self._choose(first, ast.Constant(True), others, BOOL)
            case ast.IfExp(test, body, orelse):
                return self._choose(test, body, orelse)
            case ast.NamedExpr(target, value):
                self._assign(target, self._value(value))
                return self._value(target)
            case _:
                raise TypeError(f"`{ast.unparse(node)}` is not in the language")

    def _operate(self, operator: ast.AST, a: TypedValue, b: TypedValue) -> TypedValue:
        return self._emit.operate(_OPERATORS[type(operator)], a, b)

    def _choose(
        self, test: ast.expr, yes: ast.expr, no: ast.expr, type: NativeType | None = None
    ) -> TypedValue:
        emit = self._emit
        otherwise, end = emit.fresh(), emit.fresh()
        emit.jump_unless(self._value(test), otherwise)
        value = self._value(yes)
        emit.store(chosen := emit.new_local(type or widened(value.type)), value)
        emit.jump(end, otherwise)
        emit.store(chosen, self._value(no))
        emit.jump(end, end)
        return emit.load(chosen)

    def _call(
        self, callee: Any, nodes: Sequence[ast.expr], keywords: Sequence[ast.keyword]
    ) -> TypedValue:
        emit = self._emit
        if callee.__class__ is type(Struct):
            return self._construct(callee, nodes, keywords)
        if keywords:
            raise TypeError("only a struct takes keywords")
        match callee, nodes:
            case NativeFunction(instructions=str() | dict()), _:
                return self._expand(callee, nodes)
            case builtins.min | builtins.max, [_, _]:
                a, b = (emit.convert(self._value(node), INT) for node in nodes)
                return emit.value(INT, f"call i64 @llvm.s{callee.__name__}.i64({a}, {b})")
            case typing.cast, [annotation, node]:
                return emit.convert(self._value(node), self._type(annotation))
            case copy.copy, [node]:
                original = self._value(node)
                emit.store(duplicate := emit.new_struct(type_of(original.type.ctype)), original)
                return emit.load(duplicate)
            case definitions.address_of, [node]:
                return TypedValue(ADDRESS, self._slot(node).address)
            case definitions.on_stack, [annotation, node]:
                item, count = self._type(annotation), emit.convert(self._value(node), INT)
                memory = f"[{ctypes.sizeof(item.ctype)} x i8], {count}, align 16"
                items = NativeType("ptr", item=item)
                if count.name.isdecimal():
                    return TypedValue(items, emit.reserve(memory))
                return emit.value(items, f"alloca {memory}")
            case _:
                return emit.call(self._read(callee), [self._value(node) for node in nodes])

    def _construct(
        self, layout: type[Struct], nodes: Sequence[ast.expr], keywords: Sequence[ast.keyword]
    ) -> TypedValue:
        if len(nodes) > len(layout.field_types):
            raise TypeError(f"{layout.__name__} has only {len(layout.field_types)} fields")
        struct = self._emit.load(self._emit.new_struct(type_of(layout)))
        named = [(keyword.arg or "", keyword.value) for keyword in keywords]
        for name, node in [*zip(layout.field_types, nodes, strict=False), *named]:
            self._emit.store(self._emit.field(struct, name), self._value(node))
        return struct

    def _expand(self, function: NativeFunction, nodes: Sequence[ast.expr]) -> TypedValue:
        """An argument that is a string, such as an ordering, goes into the IR as it is."""
        *parameters, (_, result) = function.python.__annotations__.items()
        words: dict[str, object] = {"result": (name := self._emit.fresh())}
        for (parameter, annotation), node in zip(parameters, nodes, strict=True):
            if not isinstance(word := self._evaluate(node), str):
                word = self._emit.convert(self._read(word), type_of(annotation))
            words[parameter] = word
        text = function.instructions or ""
        text = text if isinstance(text, str) else text[self._module.architecture]
        self._emit.line(Template(text).substitute(words))
        return TypedValue(type_of(result), name)
