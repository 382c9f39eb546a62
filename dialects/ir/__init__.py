"""What the ops of both dialects share: their syntax, the graph, places and the verifier."""
