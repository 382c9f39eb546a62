"""What JAX imports when it starts its back ends. Unless it is asked for xhlo, nothing is loaded."""

from importlib import import_module


def initialize() -> None:
    asked: str = import_module("jax").config.jax_platforms or ""
    if "xhlo" in asked.split(","):
        import_module("xhlo.jax_bridge.backend").register()
