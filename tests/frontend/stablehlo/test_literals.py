"""Constants are read bit for bit."""

import numpy as np
import pytest
from jax.interpreters import mlir
from jaxlib.mlir import ir

from xhlo.dialects import hlo
from xhlo.dialects.types.elements import BY_NAME, Kind
from xhlo.frontend import parse

CONTEXT = mlir.make_ir_context()


def program(literal, type, tail=""):
    return f"""func.func @main() {{
        %0 = stablehlo.constant {literal} : tensor<{type}>
        return
    }} {tail}"""


def read(text):
    return hlo.entry_of(parse(text)).body.block.first_op.array


def reprint(text):
    return ir.Module.parse(text, CONTEXT).operation.get_asm()


@pytest.mark.parametrize("element", BY_NAME.values(), ids=str)
@pytest.mark.parametrize("count", [1, 100, 101])
def test_any_bits_come_back_from_what_mlir_prints(element, count):
    """It prints a splat, a list of decimals, and beyond 100 elements a blob."""
    size = count * element.size
    data = np.random.default_rng(count).integers(0, 1 << min(element.bits, 8), size, np.uint8)
    text = program(f'dense<"0x{data.tobytes().hex()}">', f"{count}x{element.type}")
    assert read(reprint(text)).tobytes() == data.tobytes()


@pytest.mark.parametrize(
    "element", [each for each in BY_NAME.values() if each.kind is Kind.FLOAT], ids=str
)
def test_decimals_round_as_in_mlir(element):
    """Ties of every narrow format, and numbers so close to them that f32 cannot tell."""
    ties = [
        (1 + k * 2.0**-bits) * 2.0**-scale
        for bits in range(1, 12)
        for k in (1, 3)
        for scale in (0, 2)
    ]
    values = [0.0, *(tie * (1 + nudge) for tie in ties for nudge in (-1e-12, 0, 1e-12))]
    text = program(
        f"dense<[{', '.join(f'{x:.17e}' for x in values)}]>", f"{len(values)}x{element.type}"
    )
    assert read(text).tobytes() == read(reprint(text)).tobytes()


@pytest.mark.parametrize(
    ("literal", "type", "bits"),
    [
        ("dense<-0.0>", "2xf16", "0080 0080"),
        ("dense<[0xFF800000, 0x7FA00001, 1.0]>", "3xf32", "000080ff 0100a07f 0000803f"),
        ("dense<(0x7F800001, -0.0)>", "complex<f32>", "0100807f 00000080"),
        ("dense<[[255], [-128]]>", "2x1xi8", "ff 80"),
        ("dense<[-1, 7]>", "2xsi4", "0f 07"),
        ("dense<18446744073709551615>", "ui64", "ffffffffffffffff"),
        ("dense<[true, false, 1]>", "3xi1", "01 00 01"),
        ('dense<"0x0501">', "9xi1", "01 00 01 00 00 00 00 00 01"),
        ('dense<"0xFF">', "9xi1", "01" * 9),
        ('dense<"0x3412">', "2xi16", "3412 3412"),
        ("dense<>", "2x0xf32", ""),
        ("dense<[[], []]>", "2x0xf32", ""),
    ],
)
def test_spellings(literal, type, bits):
    assert read(program(literal, type)).tobytes() == bytes.fromhex(bits)


def test_a_resource_is_found_at_the_end_of_the_file():
    tail = (
        '{-# dialect_resources: { builtin: { layer.w: "0x0400000001000200", b: "0x04000000" } } #-}'
    )
    assert read(program("dense_resource<layer.w>", "2xi16", tail)).tolist() == [1, 2]
