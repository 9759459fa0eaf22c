"""Staged values: stand-ins for arrays and numbers, whose operations append ops to a Program."""
