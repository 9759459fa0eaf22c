"""Ragged data: values plus offsets (a "level of detail", or LoD), and pooling over it."""
