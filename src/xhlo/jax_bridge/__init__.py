"""Runs JAX's programs, as the back end `xhlo` or one function at a time under `xhlo.jit`.

Either way JAX traces, lowers and dispatches as ever. Where it would hand a module to its back end,
`interception` compiles that into a `Program`, and hands over a `stub` with the same signature. XLA
runs a stub as a call of our code, and our own `backend` takes it to stand for the program.
"""
