"""Compiles a Program for a back end, with or without timers, and draws one for Graphviz."""
