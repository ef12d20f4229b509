"""``python -m unbraid``."""

import sys

from unbraid._cli import main

if __name__ == "__main__":
    sys.exit(main())
