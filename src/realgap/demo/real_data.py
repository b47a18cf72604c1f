"""Recordings of a real double pendulum, for `realgap demo --real`.

They are DFKI RIC's (design C.1; Wiebe et al., IEEE RAM 2024), under BSD-3-Clause.
"""

import hashlib
import os
from http.client import HTTPException
from pathlib import Path
from urllib.request import urlopen

from realgap.core.errors import InputError
from realgap.core.files import file_hash, write_atomic

COMMIT = "1e8544e67f3da72a51ee52fbbb278e131ce2a43f"
SOURCE = f"https://raw.githubusercontent.com/dfki-ric-underactuated-lab/double_pendulum/{COMMIT}"
MODEL_PATH = "data/system_identification/identified_parameters/design_C.1/model_1.0/pendubot.urdf"
MODEL_HASH = "fc82a76ea04be985c3f1ad9d58c7c22e419ff1c9c6f872145d46afa2c845f351"
RUNS_PATH = "data/experiment_records/design_C.1/sys_id/20230629"
# Each run's folder, and the SHA-256 of its trajectory.csv.
FIT = {
    "20230629-143339": "94f17287b53187dfe8f4ce131f4e7c49918309fcc915cbae2f64ed3101e7c23b",
    "20230629-143524": "03fc5e18915e80afabb3e2674b627f9d849d43675aeacbf586ccd24b3ebd7ca5",
    "20230629-143704": "e19682394cb7dc8847db9010e568b139a85a447bfbc4547b8828ad58da64a2a9",
    "20230629-144115": "c7ec2483e9dd10bfd536e5797002f39af56933ff697da1082aaf28012cda14ed",
}
TEST = {
    "20230629-143601": "e028c1d7a6a45cfe1b96b7cb33aae412b8888f022677d392f6f9cd4d4f63886d",
    "20230629-143747": "8b3f8f25dceec77dbe05c2e687d86485b272fbcabd3af5485a119c9944243a1e",
    "20230629-154220": "c14a6334d98e6c86883cc3a84d41f41d25aab7d5d7a30e4690c0024a20e8972a",
    "20230629-154548": "0af9a5f9ef4442a0bd5004cebdaf0eec12c10c01e14d58b722ff7c88b4ce450d",
}
MAX_BYTES = 10_000_000  # five times the largest file


def real_pendulum() -> tuple[Path, list[Path], list[Path]]:
    """The model, the runs to fit and the runs to test on, as their authors published them.

    They come from `$REALGAP_DATA/logs` if that is set, and are otherwise downloaded, once.
    """
    data = os.environ.get("REALGAP_DATA")
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "realgap"
    folder = Path(data or cache) / "logs/double-pendulum"

    def get(name: str, remote: str, sha256: str) -> Path:
        path = folder / name
        if not path.is_file() or file_hash(path) != sha256:
            if data:
                raise InputError(
                    f"{path} is missing or changed. Set REALGAP_DATA to the folder that holds "
                    "logs/, or unset it to download the files."
                )
            _download(f"{SOURCE}/{remote}", sha256, path)
        return path

    def runs(hashes: dict[str, str]) -> list[Path]:
        return [
            get(f"original/{run}/trajectory.csv", f"{RUNS_PATH}/{run}/trajectory.csv", sha256)
            for run, sha256 in hashes.items()
        ]

    return get("model.urdf", MODEL_PATH, MODEL_HASH), runs(FIT), runs(TEST)


def _download(url: str, sha256: str, path: Path) -> None:
    fix = "Try again, or set REALGAP_DATA to a folder that holds logs/double-pendulum."
    try:
        with urlopen(url, timeout=30) as response:
            content = response.read(MAX_BYTES)
    except (OSError, HTTPException) as error:
        raise InputError(f"{url} could not be downloaded ({error}). {fix}") from None
    if hashlib.sha256(content).hexdigest() != sha256:
        raise InputError(f"{url} does not have the expected SHA-256, and was not kept. {fix}")
    write_atomic(path, content)
