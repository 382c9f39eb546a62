"""Takes a source through the pipeline to a function that can be called."""
