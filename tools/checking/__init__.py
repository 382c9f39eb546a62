"""Compares two runs of a module, and finds the pass, the instruction or the kernel at fault.

Start reading at `comparison.py`, and go on to `blame.py`.
"""
