"""The ways to run a Program."""
