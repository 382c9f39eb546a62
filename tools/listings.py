"""A module as text: in our syntax, as its buffers, or as code."""

import io
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import cast

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation
from xdsl.printer import Printer

from xhlo import frontend
from xhlo.dialects import hlo
from xhlo.dialects.ir.op import SettingAttr
from xhlo.machine.target import Target

EXPORTS = {"hlo": frontend.print_hlo, "stablehlo": frontend.print_stablehlo}


class _Printer(Printer):
    """Prints locations so that they read back."""

    def print_string_literal(self, string: str) -> None:
        self.print_bytes_literal(string.encode(errors="surrogateescape"))

    def print_operation_type(self, op: Operation) -> None:
        """`scf.while` calls this in the middle of its own syntax, where no location belongs."""
        if self.print_generic_format or type(op).print is Operation.print:
            super().print_operation_type(op)
        else:
            self.print_function_type(op.operand_types, op.result_types)


def printed(module: ModuleOp, generic: bool = False, debuginfo: bool = False) -> str:
    stream = io.StringIO()
    _Printer(stream, print_generic_format=generic, print_debuginfo=debuginfo).print_op(module)
    return stream.getvalue()


def buffer_assignment(module: ModuleOp) -> str:
    from xhlo.dialects import loop
    from xhlo.driver.survey import temporaries_of

    buffers = sorted(temporaries_of(module), key=lambda buffer: buffer[0])
    lines = [f"{offset:12} {array.nbytes:12}  {array} {name}" for offset, name, array in buffers]
    size = cast(SettingAttr, hlo.entry_of(module).attributes[loop.ARENA]).data
    return "\n".join([f"{'offset':>12} {'bytes':>12}  buffer", *lines, f"arena: {size} bytes"])


def code_listing(
    module: ModuleOp,
    stage: str,
    step: Callable[[str], AbstractContextManager[object]] = nullcontext,
) -> str:
    """Of a module at the stage `buffers`. `step` is entered round each step, with its name."""
    from xhlo.lowering.llvm.listing import listing
    from xhlo.lowering.llvm.translate import translate

    with step("translate"):
        program = translate(module)
    return listing(program, Target.of(module), stage, step)
