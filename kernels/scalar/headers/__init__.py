"""The C helpers that generated code calls. A package only so that they are installed."""
