"""HLO text, as XLA prints and reads it.

`syntax` reads the text into instructions, and `importer` turns each into ops by its rule in
`rules/`. The printer in `export/` shares the table in `attributes`.
"""
