"""HLO text, as XLA prints and reads it.

`syntax` reads the text into instructions, and `importer` turns each into ops by its rule in
`rules/`. `printer` goes the other way. Both directions share the table in `attributes`.
"""
