"""``python -m qpsvr``."""

from qpsvr.cli import main

if __name__ == "__main__":
    main()
