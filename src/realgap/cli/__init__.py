"""Commands, progress bars and messages."""

import io
import sys


def main() -> None:
    """Run the command line. Bad input exits 2 with its cause, and no traceback."""
    from realgap.cli.app import app
    from realgap.core.errors import FaultyLogs, InputError

    if isinstance(sys.stdout, io.TextIOWrapper):  # A plain terminal must not choke on a name.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="realgap")
    except InputError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(1 if isinstance(error, FaultyLogs) else 2)
    except MemoryError as error:
        print(f"error: Memory ran out. {error}\nAsk for a smaller batch or run.", file=sys.stderr)
        sys.exit(2)
    except OSError as error:
        place = f"{error.filename}: " if error.filename else ""
        cause = error.strerror or error
        print(f"error: {place}{cause}. Check the path, its rights and the disk.", file=sys.stderr)
        sys.exit(2)
