"""Gradients across the edge of a compiled call."""
