"""The algorithms of dense linear algebra, each written for one matrix and for all platforms.

A skeleton runs one in every vector lane of a CPU, or in every thread of a GPU. `workspace.py` has
the loops and arrays that they are written with, `routines.py` says which serves which of
LAPACK's routines, and `batch.py` gives them the operands of a fusion.
"""
