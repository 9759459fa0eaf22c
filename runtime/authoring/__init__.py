"""Building a Program by hand: a thin layer that maps names and slots to SSA values."""
