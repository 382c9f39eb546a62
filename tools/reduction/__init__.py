"""Shrinks a module while it still fails. `search.py` tries the edits that the other files make."""
