"""The Program: typed SSA with nested blocks."""
