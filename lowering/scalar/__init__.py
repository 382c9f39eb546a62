"""Writes scalar code: values with operators, and the loops and branches around them."""
