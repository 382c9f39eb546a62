"""Where the commands start. They spare the garbage collector its walks over what they import."""

import gc
from importlib import import_module


def hlo_opt() -> int:
    return _run("hlo_opt")


def hlo_run() -> int:
    return _run("hlo_run")


def hlo_reduce() -> int:
    return _run("hlo_reduce")


def hlo_compile() -> int:
    return _run("hlo_compile")


def _run(name: str) -> int:
    gc.disable()
    command = import_module(f"xhlo.tools.{name}")
    gc.freeze()
    gc.enable()
    try:
        return command.main()
    finally:
        gc.freeze()  # Or Python would walk all the IR once more, as it exits.
