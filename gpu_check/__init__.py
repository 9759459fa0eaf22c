"""Tests and times tostatic on a real GPU. Run `python -m gpu_check` in the root of the checkout."""
