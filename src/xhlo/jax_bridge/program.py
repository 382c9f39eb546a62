"""A function compiled for one signature, and called as JAX would call XLA's executable."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from xhlo.errors import ArgumentError, Place, UnsupportedError
from xhlo.frontend.stablehlo.syntax.resources import supplying
from xhlo.jax_bridge import donation, jax_internals
from xhlo.jax_bridge.arrays import reader, writer
from xhlo.jax_bridge.callbacks import callback_targets
from xhlo.jax_bridge.jax_internals import Lowering, jax
from xhlo.jax_bridge.sources import blaming_python
from xhlo.runtime import custom_calls
from xhlo.runtime.function import CompiledFunction

Compiler: TypeAlias = Callable[[str], CompiledFunction]


class Program:
    """From the leaves of a function's arguments to its result.

    The module takes a token for each kind of ordered effect, the constants that JAX left out of
    the text, the leaves, and the references that the function closes over. It gives the tokens,
    the leaves of the result, and the new value of each reference.
    """

    def __init__(self, lowering: Lowering, compiler: Compiler) -> None:
        with blaming_python(lowering):
            _refuse_maps_over_devices(lowering)
            targets = callback_targets(lowering.callbacks)
            with custom_calls.registering(targets), supplying(lowering.resources):
                self._function = compiler(lowering.text)
            shardings = lowering.result_shardings()
        self._readers = [reader(aval) for aval in lowering.parameters]
        self._writers = [
            writer(aval, sharding, lowering.is_committed)
            for aval, sharding in zip(lowering.results, shardings, strict=True)
        ]
        self._constants, self._closed_over = lowering.constants, lowering.closed_over_references
        self._references = lowering.references
        self._tree = lowering.result_tree
        signature = self._function.signature
        self._tokens = [None] * (len(signature.parameters) - len(self._readers))
        self._gives_tuple = isinstance(signature.result, tuple)
        self._donated = [argument - len(self._tokens) for argument, _ in signature.donated]
        self._debugger = lowering.debugger()

    def __call__(self, leaves: Sequence[Any]) -> Any:
        outputs = self._debugger(self._run, leaves) if self._debugger else self._run(leaves)
        return self._tree.unflatten(outputs[: self._tree.num_leaves])

    def _run(self, leaves: Sequence[Any]) -> list[Any]:
        if self._tokens:
            jax.effects_barrier()  # What XLA has still to print comes first.
        inputs = [*self._constants, *leaves, *self._closed_over]
        if not self._references:
            return self._execute(inputs)
        references = {k: inputs[k] for k in self._references}
        if len(set(map(id, references.values()))) < len(references):
            raise ArgumentError("the function is given one reference twice", jax_internals.caller())
        for k, reference in references.items():
            inputs[k] = jax_internals.content_of(reference)
        outputs = self._execute(inputs)
        for reference, value in zip(references.values(), outputs[-len(references) :], strict=True):
            jax_internals.set_content(reference, value)
        return outputs

    def _execute(self, inputs: Sequence[Any]) -> list[Any]:
        arrays = [read(x) for read, x in zip(self._readers, inputs, strict=True)]
        if self._donated:
            donation.surrender(self._donated, inputs, arrays)
        results = self._function(*self._tokens, *arrays)
        results = (results if self._gives_tuple else (results,))[len(self._tokens) :]
        if self._donated:
            results = map(donation.lend, results)
        return [write(x) for write, x in zip(self._writers, results, strict=True)]


def _refuse_maps_over_devices(lowering: Lowering) -> None:
    if lowering.device_count > 1 and (at := lowering.text.find("sdy.manual_computation")) >= 0:
        raise UnsupportedError(
            "xhlo.jit cannot run a shard_map or a pmap over several devices; "
            "give its text to xhlo.compile, with a communicator or with replicas",
            Place("", lowering.text.count("\n", 0, at) + 1),
        )
