"""``python -m sklearn_sspn`` is the ``sspn`` command."""

import sys

from sklearn_sspn._cli import main

if __name__ == "__main__":
    sys.exit(main())
