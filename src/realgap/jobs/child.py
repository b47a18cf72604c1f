"""The inside of a job's process: `python -m realgap.jobs.child FOLDER`."""

import importlib
import json
import os
import shutil
import sys
import threading
import traceback
from pathlib import Path

from realgap.core.errors import InputError
from realgap.core.files import plain, write_atomic


def main(folder: Path) -> None:
    # On Windows, a read that waits on standard input can hang the loading of a library.
    pipe = os.dup(0)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    threading.Thread(target=_die_with_parent, args=[pipe, folder], daemon=True).start()
    call = json.loads((folder / "call.json").read_bytes())
    sys.path.insert(0, str(folder / "code"))
    os.chdir(folder / "work")
    try:
        function = getattr(importlib.import_module(call["module"]), call["function"])
        answer = json.dumps({"value": function(**call["arguments"])}, default=plain)
    except InputError as error:
        answer = json.dumps({"error": str(error)})
    except (Exception, SystemExit) as error:
        traceback.print_exc()
        answer = json.dumps({"error": f"{type(error).__name__}: {error}"})
    write_atomic(folder / "answer.json", answer)


def _die_with_parent(pipe: int, folder: Path) -> None:
    os.read(pipe, 1)  # Nothing is ever sent: this returns when the parent's end closes.
    shutil.rmtree(folder, ignore_errors=True)
    os._exit(1)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
