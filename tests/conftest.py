import os
from pathlib import Path

# Every stage checks what it produces.
os.environ.setdefault("TOSTATIC_VERIFY", "1")
# The tests leave the user's own cache alone, and a fresh checkout compiles everything anew.
os.environ.setdefault("TOSTATIC_CACHE_DIR", str(Path(__file__).parents[1] / "build" / "test-cache"))
