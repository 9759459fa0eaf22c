"""The loop IR, and how it becomes running C or CUDA. Knows nothing of Programs. Internal."""
