"""The vectoriser: turns a `vector` loop into code that runs `lanes` steps at once.

The pass in `choose_lanes.py` only decides. A loop is widened as it is translated, by `rules.py`,
which gives its body to a `Vectorizer` (`vectorizer.py`, the place to start reading).
"""
