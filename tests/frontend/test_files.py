"""However a file was saved, it gives the same module."""

import codecs

import pytest
from samples import printed, sections

import xhlo
from xhlo.frontend import parse, print_hlo

CLEAN = {
    path: next(iter(sections(path).values())) + "\n"
    for path in ("frontend/text/syntax.hlo", "frontend/stablehlo/ops.mlir", "dialects/hlo/ops.mlir")
}

WAYS = {
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "mark in a str": lambda text: "\ufeff" + text,
    "utf-8 with a mark": lambda text: text.encode("utf-8-sig"),
    "powershell": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "utf-16-be": lambda text: codecs.BOM_UTF16_BE + text.encode("utf-16-be"),
    "utf-16 without a mark": lambda text: text.encode("utf-16-le"),
    "utf-32 without a mark": lambda text: text.encode("utf-32-be"),
    "utf-32": lambda text: text.encode("utf-32"),
    "latin-1": lambda text: ("// café\n" + text.replace("model.py", "modèle.py")).encode("latin-1"),
    "non-ascii": lambda text: "// 模型\u2028\n" + text.replace("model.py", "模型\u2028.py"),
    "tabs": lambda text: text.replace(" ", "\t"),
    "indented": lambda text: "    " + text.replace("\n", "\n    "),
    "blank lines": lambda text: "\n\n" + text.replace("\n", "  \n\n"),
    "comments": lambda text: '// module { "hlo.x\n' + text.replace("\n", " // stablehlo.add }\n"),
    "no final newline": str.rstrip,
}


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("path", CLEAN)
def test_the_way_of_saving_changes_nothing(path, way):
    assert printed(parse(WAYS[way](CLEAN[path]), "any.txt")) == printed(parse(CLEAN[path]))


def test_an_error_counts_lines_as_an_editor_does():
    with pytest.raises(xhlo.ParseError, match=r"(?s)^f:3:12: error: y: w is.*\ny = negate\(w\)\n"):
        parse("/* one\r\n two */ x = f32[] parameter(0)\r\ny = negate(w)\r\n".encode("utf-16"), "f")


@pytest.mark.parametrize("data", [b'name: "f"\nentry_computation_name: "m"\n', b"\x7fELF\2\1\1"])
def test_other_forms_of_a_module_are_recognised(data):
    with pytest.raises(xhlo.ParseError, match=r'HLO proto in text format.*as_text\("hlo"\)'):
        parse(data)


def test_the_name_of_a_python_file_does_not_decide_the_format():
    text = CLEAN["frontend/stablehlo/ops.mlir"]
    assert printed(parse(f'#loc1 = loc("loop.py":1:1)\n{text}')) == printed(parse(text))


def test_a_format_can_be_forced():
    with pytest.raises(xhlo.ParseError):
        parse(CLEAN["dialects/hlo/ops.mlir"], format="hlo")
    with pytest.raises(xhlo.ArgumentError, match="choose from hlo, stablehlo, xhlo"):
        parse("", format="pb")


HLO_CALL = b'y = () custom-call(), custom_call_target="f", backend_config="%s"'
MLIR_CALL = b"""func.func @main() {
  stablehlo.custom_call @f() {backend_config = "%s"} : () -> ()
  return
}"""


@pytest.mark.parametrize("write", [None, print_hlo, printed])
@pytest.mark.parametrize(
    "data",
    [
        HLO_CALL % rb"\377\303\251\xfe\000",
        HLO_CALL % b"\xff\xc3\xa9\xfe\\000",
        MLIR_CALL % rb"\FF\C3\A9\FE\00",
        MLIR_CALL % b"\xff\xc3\xa9\xfe\\00",
    ],
)
def test_a_string_keeps_bytes_that_are_not_utf8(data, write):
    module = parse(write(parse(data)).encode("ascii") if write else data)
    (call,) = [op for op in module.walk() if op.name == "hlo.custom_call"]
    assert call.config.encode(errors="surrogateescape") == b"\xff\xc3\xa9\xfe\0"


@pytest.mark.parametrize("source", ["x = f32[] parameter(0)".encode("utf-16")[:-1], "// \ud800"])
def test_what_is_not_text_is_refused(source):
    with pytest.raises(xhlo.ParseError, match="f: error: this is not text"):
        parse(source, "f")


def test_an_error_beside_a_stray_byte_can_be_printed():
    with pytest.raises(xhlo.ParseError) as failure:
        parse(b"y = negate(w) // caf\xe9")
    assert b"// caf?" in str(failure.value).encode()


@pytest.mark.parametrize("start", ['sdy.mesh @mesh = <["a"=1]> func.func', "func"])
def test_stablehlo_is_known_by_whatever_it_may_start_with(start):
    assert "func.func @main" in str(parse(f"{start} @main() {{ return }}"))
