"""Whatever way MLIR prints a program, we read the same module; and typos are reported."""

import importlib
import random
import re

import jax
import jax.numpy as jnp
import pytest
from jax.interpreters import mlir
from jaxlib.mlir import ir
from samples import sections

import xhlo
from xhlo.dialects import hlo
from xhlo.dialects.ir.places import place_of, source_of
from xhlo.frontend import parse
from xhlo.frontend.stablehlo.rules.table import RULES

SECTIONS = [
    *sections("frontend/stablehlo/ops.mlir").values(),
    *sections("frontend/stablehlo/collectives.mlir").values(),
]
CONTEXT = mlir.make_ir_context()


def reprint(text, **style):
    return ir.Module.parse(text, CONTEXT).operation.get_asm(**style)


@pytest.mark.parametrize("text", SECTIONS, ids=range(len(SECTIONS)))
def test_every_style_gives_the_same_module(text):
    module = parse(text)
    for is_generic in (False, True):
        for is_local in (False, True):
            style = {"print_generic_op_form": is_generic, "use_local_scope": is_local}
            other = parse(reprint(text, enable_debug_info=True, **style))
            assert other.is_structurally_equivalent(module)
    assert parse(" ".join(text.split())).is_structurally_equivalent(module)


@pytest.mark.parametrize("dialect", ["stablehlo", "chlo"])
def test_every_op_has_a_rule_or_a_reason_for_none(dialect):
    bindings = vars(importlib.import_module(f"jaxlib.mlir.dialects.{dialect}")).values()
    names = {op.OPERATION_NAME for op in bindings if hasattr(op, "OPERATION_NAME")}
    assert len(names) > 40
    for name in names - {f"{dialect}.{kind}" for kind in (*RULES, "return")}:
        with pytest.raises(xhlo.UnsupportedError, match=f"{name} is not supported: xhlo has no"):
            parse(f'func.func @main() {{ "{name}"() : () -> () return }}')


def test_an_op_knows_its_place_and_the_python_line_that_made_it():
    def function(x):
        return jnp.tanh(x)

    text = jax.jit(function).lower(1.0).as_text(debug_info=True)
    (op,) = [op for op in parse(text, "f.mlir").walk() if isinstance(op, hlo.TanhOp)]
    place, source = place_of(op), source_of(op)
    assert text.split("\n")[place.line - 1][place.column - 1 :].startswith("%0 = stablehlo.tanh")
    assert (source.file, source.line) == (__file__, function.__code__.co_firstlineno + 1)


@pytest.mark.parametrize(
    ("location", "line"),
    [
        ('"name #b"(#a)', 7),
        ('callsite("f"("inner.py":3:1 to :9) at #a)', 3),
        ('fused<"note">["first.py":5:2, #a]', 5),
        ("unknown", None),
        ("#b", None),
        ("#undefined", None),
    ],
)
def test_forms_of_location(location, line):
    module = parse(
        f"""func.func @main() {{ %0 = stablehlo.create_token : !stablehlo.token loc({location})
        return }}
        #a = loc("a.py":7:1)
        #b = loc(#c)
        #c = loc(#b)"""
    )
    source = source_of(hlo.entry_of(module).body.block.first_op)
    assert (source and source.line) == line


def test_a_long_chain_of_ops_and_of_locations_needs_no_recursion():
    count = 3000
    ops = (f"%{k + 1} = stablehlo.abs %{k} : tensor<f32> loc(#l{count})" for k in range(count))
    aliases = (f"#l{k + 1} = loc(#l{k})" for k in range(count))
    lines = ["func.func @main(%0: tensor<f32>) {", *ops, 'return } #l0 = loc("f":4:2)', *aliases]
    assert source_of(hlo.entry_of(parse("\n".join(lines))).body.block.first_op).line == 4


def mistype(text, choose):
    """Drops a token, or puts another in its place, preferably of its own sort."""
    tokens = re.findall(r'%?\w+|"[^"]*"|\s+|.', text)
    at = choose([k for k, token in enumerate(tokens) if token.strip()])
    akin = [token for token in tokens if token[0] == tokens[at][0]]
    tokens[at] = choose(["", "-1", "0", "7", "[]", choose(tokens), choose(akin), choose(akin)])
    return "".join(tokens)


@pytest.mark.parametrize("text", SECTIONS, ids=range(len(SECTIONS)))
def test_a_typo_is_harmless_or_an_error_with_a_place(text):
    choose = random.Random(text).choice
    places = []
    for form in [text, reprint(text, print_generic_op_form=True)] * 30:
        try:
            parse(mistype(form, choose), format="stablehlo")
        except xhlo.Error as error:
            places.append(error.place)
    assert places
    assert all(place.line for place in places)


@pytest.mark.parametrize(
    "spell",
    ["#mhlo.{}<{}>", "#mhlo<{} {}>", '#mhlo<"{} {}">', "#stablehlo<{} {}>", '"{1}"', "<{1}>"],
)
def test_an_enumerator_in_any_spelling(spell):
    module = parse(f"""func.func @main(%s: tensor<2xui64>, %x: tensor<f32>, %n: tensor<0xi64>) {{
      %a:2 = "mhlo.rng_bit_generator"(%s)
        {{rng_algorithm = {spell.format("rng_algorithm", "PHILOX")}}}
        : (tensor<2xui64>) -> (tensor<2xui64>, tensor<4xui32>)
      %b = "mhlo.rng"(%x, %x, %n)
        {{rng_distribution = {spell.format("rng_distribution", "NORMAL")}}}
        : (tensor<f32>, tensor<f32>, tensor<0xi64>) -> tensor<f32>
      return
    }}""")
    assert 'algorithm = "philox"' in str(module)
    assert 'distribution = "normal"' in str(module)
