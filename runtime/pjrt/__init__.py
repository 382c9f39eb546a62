"""A plugin for PJRT, the C interface through which JAX uses a back end.

`api` declares the interface. A call from jaxlib is answered in one of three ways:

- A question with a fixed answer, such as a device's number, from a table (`replies`).
- What every call needs, by native code (`execution`, `buffers` and `layouts`).
- The rest, such as compiling, by Python (`client`).

`table` gives jaxlib the functions that do this. Nothing here knows of JAX itself.
"""
