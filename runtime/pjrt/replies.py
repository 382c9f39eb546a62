"""Clients, devices, memories and executables: Python objects that native code answers for."""

import ctypes
from collections.abc import Sequence
from itertools import chain
from typing import Annotated, Any, cast

from xhlo.runtime.language import atomic
from xhlo.runtime.language.atomic import Atomic, Ordering
from xhlo.runtime.language.definitions import cold, native
from xhlo.runtime.language.layouts import Address, Int32, Items, Struct, items
from xhlo.runtime.native.libraries import libc, python, python_function
from xhlo.runtime.pjrt import api
from xhlo.runtime.pjrt.api import Answer, Question
from xhlo.runtime.pjrt.errors import refuse

NAMES = (*api.FUNCTIONS, *chain(*api.EXTENSIONS.values()))
NUMBERS = {name: number for number, name in enumerate(NAMES)}

_QUESTION_BYTES = ctypes.sizeof(Question)

keep_alive = python_function("Py_IncRef", None, ctypes.py_object)


class Handle(Struct):
    """What jaxlib's pointer to an object points to."""

    owner: Address
    references: Atomic
    replies: Annotated[Items[Address], len(NAMES)]
    """For each function that has a fixed answer, a count of words, and the words."""


class Subject:
    """An object that jaxlib holds by `address`, until it destroys it."""

    def __init__(self, handle: Handle) -> None:
        handle.owner, handle.references.value = id(self), 1
        self.handle, self.address = handle, ctypes.addressof(handle)
        self._kept: list[object] = []

    @staticmethod
    def at(address: int) -> Any:
        return ctypes.cast(Handle.from_address(address).owner, ctypes.py_object).value

    def hand_over(self) -> int:
        keep_alive(self)
        return self.address

    def answer(self, **replies: int | tuple[int, ...]) -> None:
        """Sets, for each function, the fields that follow the subject in its arguments."""
        for name, reply in replies.items():
            words = reply if isinstance(reply, tuple) else (reply,)
            self.handle.replies[NUMBERS[name]] = self.words([len(words), *words])

    def words(self, values: Sequence[int], type: Any = int) -> int:
        """The address of an array that lives as long as this object."""
        self._kept.append(array := items(type, values))
        return ctypes.addressof(cast(Any, array))

    def codes(self, values: Sequence[int]) -> int:
        return self.words(values, Int32)

    def text(self, value: str | bytes) -> tuple[int, int]:
        data = value.encode() if isinstance(value, str) else value
        self._kept.append(memory := ctypes.create_string_buffer(data))
        return ctypes.addressof(memory), len(data)

    def texts(self, values: Sequence[str | bytes]) -> tuple[int, int, int]:
        """Their count, their addresses and their lengths."""
        placed = {value: self.text(value) for value in set(values)}
        return len(values), *(self.words([placed[x][k] for x in values]) for k in (0, 1))  # pyright: ignore[reportReturnType]

    def subjects(self, subjects: Sequence["Subject"]) -> tuple[int, int]:
        self._kept += subjects
        return self.words([each.address for each in subjects]), len(subjects)


@native
def reply(call: Answer, number: int) -> Address:
    """The last field may be narrower than a word, and an older jaxlib has fewer fields."""
    if not (words := cast(Items[int], cast(Handle, call.subject).replies[number])):
        return refuse(cast(Address, call))
    size = min(8 * words[0], call.size - _QUESTION_BYTES)
    libc.memcpy(cast(int, call) + _QUESTION_BYTES, cast(int, words) + 8, size)
    return 0


@native
def nothing(call: Address) -> Address:
    return 0


@cold
def share(call: Answer) -> Address:
    """A loaded executable is its own executable, and is destroyed once as each."""
    atomic.fetch_add(cast(Handle, call.subject).references, 1, Ordering.RELAXED)
    call.first = call.subject
    return 0


@cold
def destroy(call: Question) -> Address:
    handle = cast(Handle, call.subject)
    if call.subject and atomic.fetch_add(handle.references, -1, Ordering.SEQUENTIAL) == 1:
        release(handle.owner)
    return 0


@cold
def release(owner: Address) -> None:
    """jaxlib destroys some things while Python shuts down, or afterwards.

    A thread of jaxlib's that waits for the GIL then would be ended in a destructor, which aborts
    the process. So it leaves the work to the main thread, as long as that one's queue has room.
    """
    if not python.Py_IsInitialized():
        return
    if python.PyGILState_GetThisThreadState() or python.Py_AddPendingCall(_drop, owner):
        gil = python.PyGILState_Ensure()
        python.Py_DecRef(owner)
        python.PyGILState_Release(gil)


@cold
def _drop(owner: Address) -> Int32:
    python.Py_DecRef(owner)
    return 0
