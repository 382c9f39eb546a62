"""The subset of Python in which the runtime's native code is written, so that it needs no C.

    class Counter(Struct):      # one layout, for ctypes and for native code
        total: int

    @native                     # never run by Python: its source is translated to LLVM IR
    def add_all(counter: Counter, numbers: Items[Int32], count: int) -> None:
        for k in range(count):
            counter.total += numbers[k]

    NativeUnit(add_all).function(add_all)(counter := Counter(), items(Int32, [1, 2, 3]), 3)

Native code has assignments, `if`, `while`, `for` over a `range` that counts up, `break`,
`continue`, `return`, operators, calls, `min`, `max`, `copy.copy` of a struct, and `typing.cast`
between addresses and what they point to. A name that is not local is a constant of the module.
It differs from Python in these ways:

- An `int` has 64 bits and wraps. `//`, `%` and `>>` take it as unsigned. Narrower types are
  widened for arithmetic, and cut when they are stored or passed.
- A variable keeps the type of its first assignment, and a parameter cannot be assigned.
- `None` is the null address, a string is a C string, and `and` and `or` give a `bool`.
- A struct that a function makes lives on its stack. Assigning one to a field or an item copies it.
- Nothing is checked at run time, and nothing counts references.
"""
