"""PJRT's errors."""

from typing import Annotated, cast

from xhlo.runtime.language.definitions import cold, native
from xhlo.runtime.language.layouts import ADDRESS, Address, Struct
from xhlo.runtime.native.libraries import libc
from xhlo.runtime.pjrt.api import Answer, Code, Question


class _Error(Struct):
    code: int
    message: Address


@cold
def new_error(code: int, message: Annotated[Address | str, ADDRESS]) -> Address:
    error = cast(_Error, libc.malloc(16))
    error.code, error.message = code, libc.strdup(message)
    return cast(Address, error)


@cold
def misfit() -> Address:
    return new_error(Code.UNIMPLEMENTED, "this jaxlib's PJRT is older than xhlo's; upgrade JAX")


@cold
def python_failed() -> Address:
    return new_error(Code.INTERNAL, "Python could not run the plugin; its stack may be full")


@cold
def refuse(call: Address) -> Address:
    return new_error(Code.UNIMPLEMENTED, "xhlo's plugin lacks this part of PJRT")


@native
def destroy(call: Question) -> Address:
    if call.subject:
        libc.free(cast(_Error, call.subject).message)
        libc.free(call.subject)
    return 0


@cold
def message(call: Answer) -> Address:
    call.first = cast(_Error, call.subject).message
    call.second = libc.strlen(call.first)
    return 0


@cold
def code(call: Answer) -> Address:
    call.first = cast(_Error, call.subject).code
    return 0


FUNCTIONS = {"Error_Destroy": destroy, "Error_Message": message, "Error_GetCode": code}
