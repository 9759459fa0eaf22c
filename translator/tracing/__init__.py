"""Runs a converted function on staged values, and records a Program and its guards."""
