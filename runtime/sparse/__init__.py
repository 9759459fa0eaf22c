"""Sparse tables: rows by int64 id, their lookups and their gradients."""
