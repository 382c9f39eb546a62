"""Prepares wide products, such as attention's scores, to become stages of row fusions."""
