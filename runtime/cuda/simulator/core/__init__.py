"""The native core of the simulator, which instrumented kernels call."""
