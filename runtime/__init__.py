"""The Program, its ops, its passes and its back ends. Internal."""
