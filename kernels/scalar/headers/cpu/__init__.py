"""Helpers that take the place of library calls on the CPU, so that loops vectorise."""
