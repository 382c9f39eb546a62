"""Passes that replace a composite op with simpler ones."""
