"""Splits a scheduled module in two: the work on bound arguments and constants, and the rest."""
