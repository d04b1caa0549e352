"""`python -m t5keras`, the same as the `t5keras` command."""

import sys

from t5keras.cli.main import main

if __name__ == "__main__":
    sys.exit(main())
