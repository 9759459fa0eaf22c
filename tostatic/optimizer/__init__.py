"""Optimizers and learning-rate schedules. They are translated like your own code."""

from . import lr
from .optimizers import SGD, Adam, AdamW, Momentum, Optimizer

__all__ = ["SGD", "Adam", "AdamW", "Momentum", "Optimizer", "lr"]
