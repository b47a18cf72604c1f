"""`python -m realgap`."""

from realgap.cli import main

main()
