"""The machine model: what a target has, and what things cost on it."""
