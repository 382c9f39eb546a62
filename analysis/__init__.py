"""Facts about ops and fusions that both platforms use. Nothing here writes IR."""
