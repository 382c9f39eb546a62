"""Has code that a program repeats simplified and fused once, as a function of its own."""
