import sys

from tostatic.cli import main

sys.exit(main())
