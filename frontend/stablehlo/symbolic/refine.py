"""Makes a static module from a symbolic one and the shapes of its arguments."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from numpy.typing import NDArray
from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp
from xdsl.ir import Attribute, Block, Operation, Region, SSAValue
from xdsl.utils.exceptions import VerifyException

from xhlo.dialects import hlo
from xhlo.dialects.hlo.base import describe_all, fit, flattened, require_types
from xhlo.dialects.hlo.devices import declared_devices
from xhlo.dialects.ir.dead_code import remove_dead_ops
from xhlo.dialects.ir.graph import yielded
from xhlo.dialects.ir.notes import listed
from xhlo.dialects.ir.op import SettingAttr, require
from xhlo.dialects.ir.places import place_of, placed
from xhlo.dialects.ir.shortcuts import new_op
from xhlo.dialects.ir.verify import verify
from xhlo.dialects.types.arrays import describe
from xhlo.dialects.types.limits import MAX_EXPANSION, MAX_NESTING, check_limit
from xhlo.errors import ArgumentError, Error
from xhlo.frontend.stablehlo.rules.statement_import import Context, StatementImport
from xhlo.frontend.stablehlo.symbolic.deferral import statement_of
from xhlo.frontend.stablehlo.symbolic.known import Known, Parameters, Value
from xhlo.frontend.stablehlo.syntax.statements import Body, kind_of
from xhlo.frontend.stablehlo.translation import translate

Asked = dict[tuple[int, bool], NDArray[Any]]
"""The values that a function's sizes depend on, by what it passed to its `Parameters`."""


def refine(
    module: ModuleOp,
    types: Sequence[Attribute] | None = None,
    value_of: Callable[[int], NDArray[Any] | None] = lambda _: None,
    platform: str | None = None,
) -> ModuleOp:
    """A new module whose entry takes these `types`; without them, its roots must be static.

    `value_of` is asked for each parameter whose value decides a size. The new entry still takes
    such a parameter, and ignores it. Whatever is needed and not given is an `OpenSizesError`.
    """
    refinement = _Refinement(module, platform)
    roots = hlo.roots_of(module).values() if types is None else [hlo.entry_of(module)]
    always = hlo.known_parameters(module)

    def parameter(position: int, insist: bool) -> Value:
        if not (insist or position in always):
            return None
        if (value := value_of(position)) is None:
            message = f"the value of parameter {position} decides sizes: give it with --shapes"
            raise hlo.OpenSizesError(message, place_of(module))
        return value

    for root in roots:
        declared = root.function_type.inputs.data
        if not fit(given := declared if types is None else types, declared):
            raise ArgumentError(f"expected {describe_all(declared)}, not {describe_all(given)}")
        for position, type in enumerate(given):
            if not hlo.is_value_type(type):
                message = f"parameter {position} is {describe(type)}: give its shape with --shapes"
                raise hlo.OpenSizesError(message, place_of(module))
        _finish_root(*refinement.specialised(root.sym_name.data, given, parameter, True))
    refined = ModuleOp(list(refinement.functions.values()), module.attributes.copy())
    refined.attributes.pop(hlo.SYMBOLIC, None)
    refined.properties, refined.location = module.properties.copy(), module.location
    for function in refinement.functions.values():
        remove_dead_ops(function.body.block)
    verify(refined, ())
    return refined


def _is_named(op: Operation, *kinds: str) -> bool:
    return isinstance(op, hlo.SymbolicOp) and kind_of(op.op) in kinds


def _finish_root(root: FuncOp, asked: Asked) -> None:
    body = root.body.block
    for (position, _), value in asked.items():
        assert body.first_op is not None
        constant = hlo.ConstantOp.holding(value)
        body.insert_op_before(constant, body.first_op)
        body.args[position].replace_all_uses_with(constant.result)
    if pairs := hlo.donations_of(root):
        type = root.function_type
        inputs, outputs = [*flattened(type.inputs)], [*flattened(type.outputs)]
        kept = tuple((i, o) for i, o in pairs if inputs[i] == outputs[o])
        root.attributes[hlo.DONATED] = SettingAttr(kept)


class _Refinement:
    """A function is copied once for each list of types, and of the values that decide its sizes."""

    def __init__(self, module: ModuleOp, platform: str | None) -> None:
        self.module, self.platform, self.ops = module, platform, 0
        self.meshes, self.devices = dict(listed(module)[0].meshes), declared_devices(module)
        self.functions: dict[str, FuncOp] = {}
        self._symbolic, self._callers = hlo.functions_of(module), list[str]()
        self._copies: dict[tuple[object, ...], list[tuple[FuncOp, Asked]]] = {}

    def specialised(
        self, name: str, types: Sequence[Attribute], parameters: Parameters, is_root: bool = False
    ) -> tuple[FuncOp, Asked]:
        copies = self._copies.setdefault((name, *types), [])
        for copy, asked in () if is_root else copies:
            answers = ((parameters(*question), old) for question, old in asked.items())
            if all(new is not None and new.tobytes() == old.tobytes() for new, old in answers):
                return copy, asked
        require(name in self._symbolic, f"there is no function @{name}")
        require(name not in self._callers, f"recursion: {' calls '.join([*self._callers, name])}")
        check_limit("the nesting of computations", len(self._callers), MAX_NESTING)
        function, body, asked = self._symbolic[name], Block(arg_types=types), Asked()

        def parameter(position: int, insist: bool) -> Value:
            if (value := parameters(position, insist)) is not None:
                asked[position, insist] = value
            return value

        self._callers.append(name)
        copier = _Copier(self, Known(body, parameter, self.functions))
        results = copier.copy_region(function.body, body.args, body)
        self._callers.pop()
        is_taken = name in self.functions or name in hlo.roots_of(self.module)
        title, number = name, len(self.functions)
        while is_taken and not is_root and (title in self.functions or title in self._symbolic):
            title = f"{name}.{(number := number + 1)}"
        copy = self.functions[title] = hlo.function_of(title, body, results, is_root)
        copy.location = function.location
        copy.attributes.update(function.attributes if is_root else {})
        copies.append((copy, asked))
        return copy, asked


class _Copier(Context):
    """Copies the ops of one function, and takes each symbolic one through its rule."""

    def __init__(self, refinement: _Refinement, known: Known) -> None:
        super().__init__(refinement.meshes, refinement.devices)
        self._refinement, self._known = refinement, known
        self._regions: dict[int, Region] = {}
        """Those of symbolic ops, by the `id` of the `Body` that stands for each."""
        self._values: dict[SSAValue, SSAValue] = {}
        self._invariant: dict[SSAValue, SSAValue] = {}
        """For the state that a loop only hands on, its initial value, which may be a size."""

    def known(self, value: SSAValue, insist: bool) -> Value:
        return self._known.value(value, insist)

    def platform(self) -> str:
        if (platform := self._refinement.platform) is None:
            raise hlo.OpenSizesError("the platform must be given")
        return platform

    def call(
        self, callee: str, arguments: Sequence[SSAValue], types: Sequence[Attribute]
    ) -> hlo.CallOp:
        given, parameters = [x.type for x in arguments], partial(self._known.operand, arguments)
        copy, _ = self._refinement.specialised(callee, given, parameters)
        return hlo.CallOp.make(
            arguments, copy.function_type.outputs.data, callee=copy.sym_name.data
        )

    def inline(self, body: Body, arguments: Sequence[SSAValue], block: Block) -> list[SSAValue]:
        return self.copy_region(self._regions[id(body)], arguments, block)

    def copy_region(
        self, region: Region, arguments: Sequence[SSAValue], block: Block
    ) -> list[SSAValue]:
        require_types("the region is given", arguments, region.block.arg_types)
        self._rename(region.block.args, arguments)
        *ops, last = region.block.ops
        self._refinement.ops += len(ops)
        check_limit("the number of ops", self._refinement.ops, MAX_EXPANSION)
        for op in ops:
            try:
                self._rename(op.results, self._copy(op, block))
            except (VerifyException, Error) as reason:
                raise placed(reason, place_of(op)) from None
        return [self._values[x] for x in last.operands]

    def _rename(self, old: Sequence[SSAValue], new: Sequence[SSAValue]) -> None:
        for original, copy in zip(old, new, strict=True):
            self._values[original] = self._invariant.get(original, copy)
            if original.name_hint and not copy.name_hint:
                copy.name_hint = original.name_hint

    def _copy(self, op: Operation, block: Block) -> Sequence[SSAValue]:
        operands = [self._values[x] for x in op.operands]
        if isinstance(op, hlo.WhileOp) or _is_named(op, "while"):
            self._note_invariants(op, operands)
        if branch := self._branch_taken(op, operands):
            results = self.copy_region(branch, (), block)
            require_types("the result is", results, op.result_types)
            return results
        if isinstance(op, hlo.SymbolicOp):
            statement = statement_of(op)
            self._regions.update(zip(map(id, statement.bodies), op.regions, strict=True))
            return translate(StatementImport(statement, block, op.location, self), operands)
        if isinstance(op, hlo.CallOp):
            copy = self.call(op.callee, operands, op.result_types)
        else:
            regions = list(map(self._region, op.regions))
            copy = new_op(type(op), operands, op.result_types, op.properties.copy(), regions)
        copy.location = op.location
        copy.attributes.update(op.attributes)
        block.add_op(copy)
        return copy.results

    def _note_invariants(self, loop: Operation, initial: Sequence[SSAValue]) -> None:
        lists = [loop.results, *(region.block.args for region in loop.regions)]
        if len(lists) == 3:
            for value, last, *state in zip(initial, yielded(loop.regions[1]), *lists, strict=False):
                if last is state[-1]:
                    self._invariant |= dict.fromkeys(state, value)

    def _region(self, region: Region) -> Region:
        block = Block(arg_types=region.block.arg_types)
        block.add_op(hlo.ReturnOp.make(self.copy_region(region, block.args, block)))
        return Region(block)

    def _branch_taken(self, op: Operation, operands: Sequence[SSAValue]) -> Region | None:
        """The other branches may be for other platforms, or for other sizes."""
        is_choice = isinstance(op, hlo.ConditionalOp) or _is_named(op, "if", "case")
        if not (is_choice and op.regions and operands):
            return None
        if (selector := self.known(operands[0], False)) is None or selector.shape:
            return None
        number = int(not selector) if selector.dtype == bool else int(selector)
        return op.regions[number if 0 <= number < len(op.regions) else -1]
