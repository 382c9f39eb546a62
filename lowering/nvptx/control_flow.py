"""The loops and branches of a GPU's entry function, whose conditions lie on the device.

The host reads a condition and acts on it, unless the device is recording. Then it goes through each
body once, between marks, and the device decides when it runs the recording. A loop also asks to be
recorded once it has taken some steps:

    for step in count():
        compute the condition
        if recording and step > 0: mark(END_LOOP)      # ends a recording that this loop began
        again = step == 0 if recording else test()
        if not again: break
        if recording or step == patience: mark(LOOP)
        run the body
"""

from functools import partial
from typing import NamedTuple

from xdsl.dialects import arith, scf
from xdsl.dialects.builtin import IntegerAttr
from xdsl.ir import Operation
from xdsl.utils.hints import isa

from xhlo.dialects import loop
from xhlo.dialects.ir.graph import all_ops
from xhlo.dialects.types.arrays import element_of
from xhlo.dialects.types.elements import PRED
from xhlo.lowering.llvm import control
from xhlo.lowering.llvm.host import Host, field, item
from xhlo.lowering.llvm.memory import from_memory
from xhlo.lowering.llvm.storage import llvm_type
from xhlo.lowering.llvm.text import Function, Value, Values, integer
from xhlo.lowering.llvm.translator import Rules
from xhlo.runtime.cuda.abi import PREDICATE, QUEUED, Device, Mark

_AT_MOST = arith.CMPI_COMPARISON_OPERATIONS.index("ule")
_WORK = loop.LaunchOp, loop.CopyOp, loop.ExternOp


def request(host: Host, name: str, *arguments: Value) -> None:
    """Calls a function of the `Device`, and ends the run if that fails."""
    device = field(host.code, "device")
    function = item(host.code, device, getattr(Device, name).offset // 8)
    host.check(host.code.call("i32", 0, function, [device, *arguments]))


class Condition(NamedTuple):
    """As a mark describes it."""

    load: loop.LoadOp
    limit: int


def _condition_of(op: Operation) -> Condition | None:
    """That of a loop or a branch that carries no values, if it is one that a mark can describe."""
    if isinstance(op, scf.WhileOp) and not (op.operands or op.results):
        user = op.before_region.block.last_op
    elif isinstance(op, loop.IfOp) and not op.results:
        user = op
    else:
        return None
    assert user is not None
    test, limit = user.operands[0].owner, PREDICATE
    if isinstance(test, arith.CmpiOp) and test.predicate.value.data == _AT_MOST and user is op:
        most = test.rhs.owner
        if isinstance(most, arith.ConstantOp) and isa(most.value, IntegerAttr):
            test, limit = test.lhs.owner, most.value.value.data % (1 << 32)
    if not isinstance(test, loop.LoadOp) or not _is_fresh(test, user):
        return None
    element = element_of(test.array)
    fits = element is PRED if limit == PREDICATE else element.bits == 32
    return Condition(test, limit) if fits else None


def _is_fresh(load: loop.LoadOp, user: Operation | None) -> bool:
    """Whether no work comes between, so that memory still has the value at its use."""
    while user is not None and user is not load:
        if user.prev_op is None:
            user = user.parent_op()
            if not isinstance(user, loop.IfOp):
                return False
        elif (user := user.prev_op).regions or isinstance(user, _WORK):
            return False
    return True


def _recordable(entry: Operation) -> dict[Operation, Condition]:
    """The loops and branches in which nothing needs the host."""
    ops, found = all_ops(entry), dict[Operation, Condition]()
    externs = (op for op in ops if isinstance(op, loop.ExternOp))
    needs_host = set[Operation](op for op in externs if op.target not in QUEUED)
    for op in reversed(ops):
        if op not in needs_host and (condition := _condition_of(op)):
            found[op] = condition
        elif op in needs_host or isinstance(op, scf.WhileOp | loop.IfOp):
            needs_host.add(op.parent_op() or entry)
    return found


class ControlFlow:
    def __init__(self, host: Host) -> None:
        self.host, self.code = host, host.code
        self.conditions = _recordable(host.entry)
        self.staging = host.code.alloca(16)
        """Receives a scalar that is read from the device."""
        self.steps: dict[Operation, Value] = {}
        """For the load of a loop's condition, the number of the step."""
        self.tested = {condition.load for condition in self.conditions.values()}
        # The branches of one `conditional` share a load, which has to serve them all.
        for op in all_ops(host.entry):
            if op not in self.conditions and (condition := _condition_of(op)):
                self.tested.discard(condition.load)
        self.rules = Rules(
            {loop.LoadOp: self.load, scf.WhileOp: self.repeat, loop.IfOp: self.branch}
        )

    def _setting(self, name: str) -> Value:
        device, offset = field(self.code, "device"), integer(getattr(Device, name).offset)
        return self.code.load("i64", self.code.offset(device, "i8", offset), 8)

    def _is_recording(self) -> Value:
        return self.code.compare("ne", self._setting("is_recording"), integer(0))

    def _mark_if(self, is_wanted: Value, kind: Mark, condition: Condition) -> None:
        def mark() -> Values:
            address = self.host.access(condition.load.array, condition.load.offset).address()
            request(self.host, "mark", integer(kind), address, integer(condition.limit))
            return []

        self.code.branch(is_wanted, mark, list)

    def load(self, op: loop.LoadOp, host: Host) -> Value:
        """Copies a scalar from the device. In a recording, it is whether a loop has yet to step."""
        code, access = self.code, host.access(op.array, op.offset)

        def read() -> Values:
            name = "test" if op in self.tested else "read"
            request(host, name, self.staging, access.address(), integer(access.element.size))
            return [from_memory(access._replace(base=self.staging).load(), op.array, host)]

        if op not in self.tested:
            return read()[0]
        unread = Value(llvm_type(op.result.type), "zeroinitializer")
        if step := self.steps.get(op):
            unread = code.compare("eq", step, integer(0))
            has_stepped = code.binary("and", self._is_recording(), _negated(code, unread))
            self._mark_if(has_stepped, Mark.END_LOOP, Condition(op, PREDICATE))
        return code.branch(self._is_recording(), lambda: [unread], read)[0]

    def repeat(self, op: scf.WhileOp, host: Host) -> Values:
        if not (condition := self.conditions.get(op)):
            return control.while_loop(op, host)
        code = self.code

        def step(state: Values) -> tuple[Value, Values]:
            (self.steps[condition.load],) = (number,) = state

            def body() -> Values:
                is_due = code.compare("eq", number, self._setting("patience"))
                self._mark_if(code.binary("or", is_due, self._is_recording()), Mark.LOOP, condition)
                return host.run(op.after_region)

            (again,) = host.run(op.before_region)
            code.branch(again, body, list)
            return again, [code.binary("add", number, integer(1))]

        code.repeat([integer(0)], step)
        return []

    def branch(self, op: loop.IfOp, host: Host) -> Values:
        if not (condition := self.conditions.get(op)):
            return control.branch(op, host)
        code, holds, is_recording = self.code, host[op.condition], self._is_recording()
        arms = zip((Mark.IF, Mark.ELSE), (holds, _negated(code, holds)), op.regions, strict=True)
        for kind, is_taken, region in arms:
            self._mark_if(is_recording, kind, condition)
            code.branch(code.binary("or", is_recording, is_taken), partial(host.run, region), list)
        self._mark_if(is_recording, Mark.END_IF, condition)
        return []


def _negated(code: Function, truth: Value) -> Value:
    return code.binary("xor", truth, Value("i1", "true"))
