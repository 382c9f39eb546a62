"""Scatter on the CPU."""
