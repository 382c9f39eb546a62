"""Turns each transfer of a program into the calls of MPI that this rank has to make for it.

They are made by `run_steps`. mpi4py gives their addresses and handles, whatever the MPI's ABI.
"""

import ctypes
import weakref
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np
from mpi4py import MPI

from xhlo.errors import ArgumentError, ExecutionError
from xhlo.runtime.abi import Extern
from xhlo.runtime.externs import Binding
from xhlo.runtime.language.layouts import items
from xhlo.runtime.mpi.abi import Transfer
from xhlo.runtime.native import steps as native
from xhlo.runtime.native.steps import ABSOLUTE, Word

LARGEST_COUNT = 1 << 30
"""MPI counts in ints. A longer reduction goes in pieces, and a longer message gets a datatype."""

_LIBRARY = ctypes.CDLL(MPI.__file__)
"""Its symbols include those of the libraries that it is linked to: its MPI, and C's."""


Step: TypeAlias = tuple[str, *tuple[Any, ...]]
"""A function's name, and its arguments: `Word`s, integers, arrays, and objects of mpi4py."""

_OPERAND, _RESULT = Word(0), Word(1)


class Transfers:
    """Those of one compiled function. All ranks must bind the same ones, in the same order."""

    def __init__(self, communicator: MPI.Intracomm) -> None:
        self._all, self._rank = communicator, communicator.rank
        self._groups: dict[object, MPI.Intracomm] = {}
        self._requests: dict[int, list[Any]] = defaultdict(list)
        self._status = np.zeros(16, np.int64)
        self._owned: list[Any] = [communicator]
        weakref.finalize(self, _free, self._owned).atexit = False

    def bind(self, call: Extern) -> Binding:
        transfer = Transfer.parse(call.config)
        if transfer.ranks != self._all.size:
            raise ArgumentError(f"the module was lowered for {transfer.ranks} ranks")
        steps = list(getattr(self, f"_{call.target.rpartition('.')[2]}_steps")(call, transfer))
        table = items(native.Step, [_encode(*step) for step in steps])
        state = native.Steps(len(steps), table, _raise)
        return Binding.of(native.STEPS.address(native.run_steps), state, self, steps)

    def _rank_steps(self, call: Extern, transfer: Transfer) -> Iterator[Step]:
        yield "memcpy", Word(0), np.array(self._rank, np.uint32), 4

    def _all_reduce_steps(self, call: Extern, transfer: Transfer) -> Iterator[Step]:
        datatype, operation = (getattr(MPI, name) for name in transfer.reduction)
        total, width = call.operands[0].nbytes, datatype.size
        for start in range(0, total, LARGEST_COUNT):
            count = min(total - start, LARGEST_COUNT) // width
            data = Word(0, start), Word(1, start), count, datatype
            yield self._collective("Allreduce", transfer, *data, operation)

    def _all_gather_steps(self, call: Extern, transfer: Transfer) -> Iterator[Step]:
        row = self._bytes(call.operands[0].nbytes)
        yield self._collective("Allgather", transfer, _OPERAND, *row, _RESULT, *row)

    def _all_to_all_steps(self, call: Extern, transfer: Transfer) -> Iterator[Step]:
        row = self._bytes(call.operands[0].nbytes // len(transfer.groups[0]))
        yield self._collective("Alltoall", transfer, _OPERAND, *row, _RESULT, *row)

    def _broadcast_steps(self, call: Extern, transfer: Transfer) -> Iterator[Step]:
        size, group = call.operands[0].nbytes, self._group(transfer)
        if not group:
            yield "memset", _RESULT, 0, size
            return
        if group.rank == 0:
            yield "memcpy", _RESULT, _OPERAND, size
        yield self._collective("Bcast", transfer, _RESULT, *self._bytes(size), 0)

    def _permute_steps(self, call: Extern, transfer: Transfer) -> Iterator[Step]:
        size, requests = call.operands[0].nbytes, list[Any]()
        source, target = self._partners(transfer)
        if source is None:
            yield "memset", _RESULT, 0, size
        ends = ("MPI_Irecv", _RESULT, source), ("MPI_Isend", _OPERAND, target)
        for name, buffer, partner in ends:
            if partner is not None:
                requests.append(self._request(transfer))
                yield name, buffer, *self._bytes(size), partner, 0, self._all, requests[-1]
        if not transfer.slots:
            yield from self._waiting(requests)

    def _send_steps(self, call: Extern, transfer: Transfer) -> Iterator[Step]:
        if (target := self._partners(transfer)[1]) is None:
            return
        for k, array in enumerate(call.operands):
            copy, request = np.empty(array.nbytes, np.uint8), self._request(transfer)
            yield from self._waiting([request])
            yield "memcpy", copy, Word(k), array.nbytes
            address = target, transfer.tag, self._all
            yield "MPI_Isend", copy, *self._bytes(array.nbytes), *address, request

    def _receive_steps(self, call: Extern, transfer: Transfer) -> Iterator[Step]:
        source = self._partners(transfer)[0]
        for k, array in enumerate(call.results):
            if source is None:
                yield "memset", Word(k), 0, array.nbytes
                continue
            message = Word(k), *self._bytes(array.nbytes), source, transfer.tag, self._all
            if transfer.slots:
                yield "MPI_Irecv", *message, self._request(transfer)
            else:
                yield "MPI_Recv", *message, self._status

    def _wait_steps(self, call: Extern, transfer: Transfer) -> Iterator[Step]:
        return self._waiting([each for slot in transfer.slots for each in self._requests[slot]])

    def _waiting(self, requests: Sequence[Any]) -> Iterator[Step]:
        return (("MPI_Wait", request, self._status) for request in requests)

    def _collective(self, name: str, transfer: Transfer, *arguments: Any) -> Step:
        group = self._group(transfer)
        if transfer.slots:
            return f"MPI_I{name.lower()}", *arguments, group, self._request(transfer)
        return f"MPI_{name}", *arguments, group

    def _request(self, transfer: Transfer) -> Any:
        """Room for a request. While nothing is in flight it is null, and a wait returns at once."""
        request = np.array(MPI.REQUEST_NULL.handle, np.uint64)
        for slot in transfer.slots:
            self._requests[slot].append(request)
        return request

    def _group(self, transfer: Transfer) -> MPI.Intracomm:
        """This rank's group as a communicator, which is null if it has none."""
        if transfer.groups not in self._groups:
            groups = enumerate(transfer.groups)
            places = {rank: (g, k) for g, group in groups for k, rank in enumerate(group)}
            self._owned.append(self._all.Split(*places.get(self._rank, (MPI.UNDEFINED, 0))))
            self._groups[transfer.groups] = self._owned[-1]
        return self._groups[transfer.groups]

    def _partners(self, transfer: Transfer) -> tuple[int | None, int | None]:
        """Whom this rank hears from, and whom it sends to."""
        sources = {target: source for source, target in transfer.groups}
        targets = {source: target for target, source in sources.items()}
        return sources.get(self._rank), targets.get(self._rank)

    def _bytes(self, size: int) -> tuple[int, MPI.Datatype]:
        """A count and a datatype for so many bytes."""
        if size <= LARGEST_COUNT:
            return size, MPI.BYTE
        blocks, rest = divmod(size, LARGEST_COUNT)
        block = MPI.BYTE.Create_contiguous(LARGEST_COUNT)
        whole = MPI.Datatype.Create_struct([blocks, rest], [0, size - rest], [block, MPI.BYTE])
        self._owned += block, whole.Commit()
        return 1, whole


def _encode(name: str, *arguments: Any) -> native.Step:
    function = ctypes.cast(_LIBRARY[name], ctypes.c_void_p)
    return native.step_of(function, name.startswith("MPI_"), list(map(_word, arguments)))


def _word(argument: Any) -> Word:
    match argument:
        case Word():
            return argument
        case int():
            return Word(ABSOLUTE, argument)
        case np.ndarray():
            return Word(ABSOLUTE, argument.ctypes.data)
        case _:
            return Word(ABSOLUTE, argument.handle)


def _raise(code: int) -> None:
    raise ExecutionError(f"MPI failed: {MPI.Get_error_string(code)}")


def _free(objects: Sequence[Any]) -> None:
    for each in objects:
        each.free()
