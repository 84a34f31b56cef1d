"""`python -m lerbf` is the `lerbf` command."""

import sys

from lerbf.cli import main

if __name__ == "__main__":
    sys.exit(main())
