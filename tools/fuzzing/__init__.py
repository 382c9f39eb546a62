"""Tries passes on random programs, and leaves a small lit test for each failure."""
