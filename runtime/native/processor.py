"""The processor's own instructions."""

from xhlo.runtime.language.definitions import inlined, instructions, on_stack


# Arm's `yield` hint does nothing on most cores, whereas an instruction barrier takes a moment.
@instructions(
    x86_64="call void @llvm.x86.sse2.pause()", aarch64="call void @llvm.aarch64.isb(i32 15)"
)
def relax() -> None: ...


@instructions("$result = call i64 @llvm.ctlz.i64($number, i1 true)")
def leading_zeros(number: int) -> int: ...


@instructions("$result = call i64 @llvm.ctpop.i64($number)")
def count_ones(number: int) -> int: ...


@instructions(
    x86_64="""call void @llvm.x86.sse.stmxcsr($room)
              $result.narrow = load i32, $room
              $result = zext i32 $result.narrow to i64""",
    aarch64="$result = call i64 @llvm.aarch64.get.fpcr()",
)
def _read_control(room: object) -> int: ...


@instructions(
    x86_64="""store $mode, $room
              call void @llvm.x86.sse.ldmxcsr($room)""",
    aarch64="call void @llvm.aarch64.set.fpcr($mode)",
)
def _write_control(mode: int, room: object) -> None: ...


# On x86 the same register has the flags of the exceptions so far, which stay.
@instructions(
    x86_64="""$result.flags = and $mode, u0x3f
              $result = or i64 $result.flags, u0x1f80""",
    aarch64="$result = and $mode, 0",
)
def _default_for(mode: int) -> int: ...


@inlined
def set_float_mode(mode: int) -> None:
    _write_control(mode, on_stack(int, 1))


@inlined
def enter_default_float_mode() -> int:
    """Rounds to nearest, keeps subnormals and traps nothing. Returns the mode that it replaces."""
    before = _read_control(on_stack(int, 1))
    set_float_mode(_default_for(before))
    return before
