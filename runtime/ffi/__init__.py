"""XLA's foreign function interface, in both directions.

`handlers` calls the kernels of libraries as XLA would, and `guest` has XLA call our code as one.
"""
