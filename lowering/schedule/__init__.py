"""Chooses how each fusion runs. A chooser maps a fusion and the machine model to a schedule."""
