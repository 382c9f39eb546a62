"""The names that a module gives its arguments and results, and what becomes of them in C."""

import re
from collections.abc import Iterable, Iterator, Sequence

from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation, SSAValue

from xhlo.dialects import hlo
from xhlo.dialects.ir.graph import yielded
from xhlo.dialects.ir.notes import ARGUMENTS, RESULTS, listed
from xhlo.dialects.ir.places import place_of
from xhlo.runtime.signature import Signature, leaves, tree_of

_COUNTER = re.compile(r"\.\d+$")
_ANONYMOUS = re.compile(r"(?i)arg[_.]?\d+(?:\.\d+)?|get-tuple-element")
_FIRST_KEY = re.compile(r"^(?:result)?\['([^']*)'\]|^result\.(?=\D)")

_KEYWORDS = """
    alignas alignof and and_eq asm auto bitand bitor bool break case catch char class co_await
    co_return co_yield compl concept const const_cast consteval constexpr constinit continue
    contract_assert decltype default delete do double dynamic_cast else enum explicit export extern
    false float for friend goto if inline int long mutable namespace new noexcept not not_eq nullptr
    operator or or_eq private protected public register reinterpret_cast requires restrict return
    short signed sizeof static static_assert static_cast struct switch template this thread_local
    throw true try typedef typeid typename typeof typeof_unqual union unsigned using virtual void
    volatile while xor xor_eq
"""
_MACROS = """
    basename complex errno h_addr h_errno i386 imaginary linux math_errhandling noreturn
    sched_priority stderr stdin stdout unix
"""
_RESERVED = re.compile("|".join([*(_KEYWORDS + _MACROS).split(), r"\w+_t", r"(?:sa|si|st)_\w+"]))
"""By C, by C++, or by the system's headers, whose macros also stand for fields such as st_mtime."""


def argument_names(module: ModuleOp) -> list[str]:
    """For each flat argument, as the module spells it. It is empty if there is none."""
    entry, signature = hlo.entry_of(module), Signature.of(module)
    # XLA puts a number after every name, the entry's too.
    is_numbered = _is_generated(entry)
    hints = (name for value in entry.args for name in _argument_hints(value))
    hints = (_COUNTER.sub("", name) if is_numbered else name for name in hints)
    own = ["" if _ANONYMOUS.fullmatch(name) else name for name in hints]
    names = _noted(entry, ARGUMENTS, own, len(signature.flat_parameters))
    return _with_sizes(names, "argument", signature.bounded[0])


def result_names(module: ModuleOp) -> list[str]:
    """As `argument_names`. JAX's `result['logits']` is `logits`."""
    entry, signature = hlo.entry_of(module), Signature.of(module)
    hints = [name for value in yielded(entry.body) for name in _result_hints(value)]
    paths = _noted(entry, RESULTS, hints, len(signature.flat_results))
    names = [_FIRST_KEY.sub(lambda found: found[1] or "", path) for path in paths]
    return _with_sizes(names, "result", signature.bounded[1])


def _is_generated(op: Operation) -> bool:
    return bool((place := place_of(op)) and _COUNTER.search(place.instruction))


def _argument_hints(value: SSAValue) -> Iterator[str]:
    """An item of a tuple is called as where it is taken out."""
    if not isinstance(tree := tree_of(value.type), tuple):
        yield value.name_hint or ""
        return
    users = (use.operation for use in value.uses)
    taken = {op.index: op.results[0] for op in users if isinstance(op, hlo.GetTupleElementOp)}
    for k, item in enumerate(tree):
        yield from _argument_hints(taken[k]) if k in taken else ("" for _ in leaves(item))


def _result_hints(value: SSAValue) -> Iterator[str]:
    if isinstance(op := value.owner, hlo.TupleOp):
        yield from (name for item in op.operands for name in _result_hints(item))
    elif isinstance(tree := tree_of(value.type), tuple):
        yield from ("" for _ in leaves(tree))
    else:
        yield value.name_hint or "" if isinstance(op, Operation) and not _is_generated(op) else ""


def _noted(entry: FuncOp, side: str, hints: Sequence[str], count: int) -> list[str]:
    """The user's own program has the better names. Buffers of results may follow the `hints`."""
    notes, padded = listed(entry, side, count), [*hints, *[""] * count]
    return [notes[k].op_name or padded[k] for k in range(count)]


def _with_sizes(names: list[str], role: str, bounded: Sequence[tuple[int, int]]) -> list[str]:
    sizes = [f"{names[k] or f'{role}{k}'}_size{d}" for k, d in bounded]
    return names[: len(names) - len(sizes)] + sizes


def is_c_name(name: str) -> bool:
    return re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*", name) is not None


def words(*names: str) -> str:
    """The letters and digits of a name: `params['h.0']['w']` gives `params_h_0_w`."""
    return "_".join(word for name in names for word in re.findall("[A-Za-z0-9]+", name))


def identifier(name: str, role: str) -> str:
    """`name` as that of a parameter in C. One with a capital first might be anyone's macro."""
    plain = words(name)
    plain = plain if plain[:1].islower() else plain.lower()
    is_safe = is_c_name(plain) and not _RESERVED.fullmatch(plain)
    return plain if is_safe or not plain else f"{role}_{plain}"


class Namer:
    """Gives names that differ even in capitals, since macros are made of them."""

    def __init__(self, reserved: Iterable[str] = ()) -> None:
        self._taken = set(map(str.upper, reserved))

    def take(self, name: str, prefixes: Sequence[str] = ()) -> str:
        """`name`, with a number if need be, such that it is new after each of the `prefixes`."""
        free, number = name, 1
        while self._taken & (forms := {f"{x}_{free}".upper() for x in prefixes} or {free.upper()}):
            free = f"{name}_{(number := number + 1)}"
        self._taken |= forms
        return free


def as_comment(text: str) -> str:
    """Printable ASCII that can neither end a comment, nor join lines, nor form a trigraph."""
    return re.sub(r"[^ -~]|[*?\\]", lambda found: f"<U+{ord(found[0]):04X}>", text)
