"""The CPU's skeleton for Fourier transforms."""
