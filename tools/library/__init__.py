"""What `hlo-compile` makes: an object file that needs no Python, and its C header.

A *function* is a root of a module at one size, and has a *variant* for each processor.
"""
