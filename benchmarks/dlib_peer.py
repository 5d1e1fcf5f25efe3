"""dlib's own face network, as an oracle and a peer. It runs in another process.

`GAZESIM_DLIB_PYTHON` names a Python that has dlib, such as conda-forge's, if this one has none.
"""

import os
import subprocess
import sys
import tempfile
import time
from importlib.util import find_spec
from pathlib import Path

import numpy as np

MISSING = "needs dlib: install it, or set GAZESIM_DLIB_PYTHON to a Python that has it"
THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")


def dlib_python() -> str | None:
    """A Python that can import dlib."""
    return os.environ.get("GAZESIM_DLIB_PYTHON") or (sys.executable if find_spec("dlib") else None)


def run_dlib(
    weights: Path, crops: np.ndarray, batch: int, threads: int = 1, repeats: int = 1
) -> tuple[np.ndarray, float]:
    """dlib's embeddings [N, 128] of uint8 `crops` [N, 150, 150, 3], and the median seconds of a pass."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "exchange.npz")
        np.savez(path, crops=crops)
        environment = os.environ | dict.fromkeys(THREAD_VARIABLES, str(threads))
        command = [str(dlib_python()), "-I", __file__, str(weights), str(path), str(batch), str(repeats)]
        subprocess.run(command, env=environment, check=True)
        with np.load(path) as answer:
            return answer["embeddings"], float(answer["seconds"])


def _serve(weights: str, path: str, batch: str, repeats: str) -> None:
    import dlib

    network, crops, size = dlib.face_recognition_model_v1(weights), list(np.load(path)["crops"]), int(batch)
    network.compute_face_descriptor(crops[:size])
    times = []
    for _ in range(int(repeats)):
        start = time.perf_counter()
        parts = [network.compute_face_descriptor(crops[at : at + size]) for at in range(0, len(crops), size)]
        times.append(time.perf_counter() - start)
    seconds = np.median(times)
    np.savez(path, embeddings=np.concatenate([np.array(part) for part in parts]), seconds=seconds)


if __name__ == "__main__":
    _serve(*sys.argv[1:])
