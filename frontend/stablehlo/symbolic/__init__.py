"""Symbolic shapes.

A rule needs static shapes. So a statement with open sizes is kept as an `hlo.symbolic` op
(`deferral`), and goes through its rule when the shapes of the arguments are known (`refine`).
"""
