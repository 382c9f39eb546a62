"""Sort and top-k on a GPU: a merge sort for any order, and a radix sort for long rows of keys."""
