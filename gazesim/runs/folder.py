"""The one owner of a command's results folder, which holds the results of exactly one run.

A lock keeps a second run out. A run that overwrites works in a sub-folder, and takes the place of the earlier
results only once it has succeeded. A record says which files are results, so that no other is ever deleted.
"""

import json
import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path, PurePath
from typing import Any

from filelock import FileLock, Timeout

from gazesim.errors import InputError
from gazesim.files.store import UNFINISHED, write_json

CHECKPOINT, CONFIG = "checkpoint.safetensors", "config.yaml"
# Saved to help choose a box. It is no result, so the run that follows may use the same folder.
FIRST_FRAME = "first_frame.png"
LOCK, RECORD, STAGE = ".gazesim.lock", ".gazesim.json", "unfinished-run"
_TRACK = (
    *(f"{table}{part}.csv" for table in ("tracks", "events", "faces") for part in ("", ".partial")),
    *("overlay.mp4", "doubtful.csv", "trajectories.png", "reward_surface.png", "mot.txt", "otb/target_*.txt"),
    *("summary.csv", "masks/[0-9]*.png", "waypoints/[0-9]*.safetensors"),
    CHECKPOINT,
)
# All that each command may write, besides its config.
RESULTS: dict[str, Sequence[str]] = {
    "track": _TRACK,
    "demo": (*_TRACK, "scene.mp4"),
    "verify": ("verdict.json", "contact_sheet.png"),
    "calibrate": ("calibration.safetensors", "metrics.json", "groups.csv"),
    "identify": ("identities.csv", "appearances.csv", "labelled.mp4", "labelled-[0-9]*-*.mp4"),
    "evaluate_tracking": ("metrics.json", "success.png", "precision.png", "boxes/*.txt"),
    "evaluate_faces": (
        *("metrics.json", "analysis.json", "table[12].csv", "scores.csv", "groups.csv"),
        *("roc.png", "roc_*.png", "moved_pairs.csv", "moved_pairs.png"),
    ),
    "experiment": ("metrics.json", "table.csv", "figure.png"),
    "train": ("rbm.safetensors", "filters.png", "metrics.csv", "curve.png", CHECKPOINT),
}


class ResultsFolder:
    """The folder `path`, for one run of `command`, or a `sweep` of settings or videos in sub-folders."""

    def __init__(self, path: Path, command: str, sweep: bool = False) -> None:
        self.path, self.command, self.sweep = path, command, sweep
        # Why parts of the run failed. The results of the others are kept.
        self.failures: list[str] = []

    @property
    def work(self) -> Path:
        """Where the run writes: the folder itself, or the stage that will replace its results."""
        return self.path / STAGE if (self.path / STAGE / RECORD).exists() else self.path

    @contextmanager
    def claim(self, inputs: Iterable[Path], overwrite: bool = False, resume: bool = False) -> Iterator[None]:
        """Inside, the folder is this run's. Refuses one that is in use, or where it would harm `inputs`."""
        if self.path.exists() and not self.path.is_dir():
            raise InputError(f"--out {self.path} is a file: name a folder.")
        created = [folder for folder in (self.path, *self.path.parents) if not folder.exists()]
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            lock = FileLock(self.path / LOCK).acquire(timeout=0).lock
        except Timeout:
            raise InputError(
                f"Another run is writing to {self.path}: wait, or choose another --out."
            ) from None
        try:
            self._finish_swap()
            self._spare(inputs)
            self._begin(overwrite, resume)
            yield
            self._succeed()
        finally:
            self._tidy()
            with suppress(OSError):
                (self.path / LOCK).unlink()
            lock.release()
            _remove_if_empty(created)

    def _spare(self, inputs: Iterable[Path]) -> None:
        inside = self.path.resolve()
        at_risk = {
            path.resolve() for path in (*self._earlier(), *_matching(self.path, self.command, self.sweep))
        }
        for path in inputs:
            own = path.resolve()
            holds_some = own.is_relative_to(inside) and any(file.is_relative_to(own) for file in at_risk)
            if own == inside or own in at_risk or holds_some or own.is_relative_to(inside / STAGE):
                raise InputError(
                    f"{path} is an input, and this run's results would change it: choose another --out."
                )

    def _begin(self, overwrite: bool, resume: bool) -> None:
        record = _record(self.work)
        ours = record.get("command") == self.command and record.get("sweep") == self.sweep
        if resume and (ours or (not record and any(self.work.glob("[0-9]*/" * self.sweep + CHECKPOINT)))):
            return
        if _contents(self.path):
            if not overwrite:
                advice = f"holds no run of `{self.command}` to resume" if resume else "is not empty"
                unfinished = ours and "files" not in record and CHECKPOINT in RESULTS[self.command]
                options = "--resume or --overwrite" if unfinished else "--overwrite"
                raise InputError(f"{self.path} {advice}: choose another --out, or add {options}.")
            if self.work != self.path:
                shutil.rmtree(self.work)
            (self.path / STAGE).mkdir(exist_ok=True)
            write_json(self.path / STAGE / RECORD, self._about())
        else:
            write_json(self.path / RECORD, self._about())

    def _succeed(self) -> None:
        work = self.work
        if work != self.path or _contents(work):
            files = [str(path.relative_to(work)) for path in _matching(work, self.command, self.sweep)]
            write_json(work / RECORD, self._about() | {"files": files})
            self._finish_swap()

    def _finish_swap(self) -> None:
        """Put a finished stage in the place of the earlier results. A killed swap is taken up here."""
        stage = self.path / STAGE
        if "files" not in (record := _record(stage)):
            return
        if not record.get("cleared"):
            for path in self._earlier():
                path.unlink()
                _remove_if_empty(path.parents[: len(path.parts) - len(self.path.parts) - 1])
            write_json(stage / RECORD, record | {"cleared": True})
        for path in _matching(stage, record["command"], record["sweep"]):
            (target := self.path / path.relative_to(stage)).parent.mkdir(parents=True, exist_ok=True)
            path.replace(target)
        write_json(self.path / RECORD, {key: record[key] for key in ("command", "sweep", "files")})
        shutil.rmtree(stage)

    def _tidy(self) -> None:
        """Leave no trace of a run that wrote nothing, nor a stage that cannot be resumed."""
        work = self.work
        if work != self.path:
            if "files" not in _record(work) and not any(work.rglob(CHECKPOINT)):
                shutil.rmtree(work)
        elif not _contents(work):
            (work / RECORD).unlink(missing_ok=True)

    def _earlier(self) -> list[Path]:
        """The files of the run that is in the folder. One of release 0.1 has a config, and no record."""
        if record := _record(self.path):
            found = _matching(self.path, record["command"], record["sweep"])
            listed = set(record.get("files", ()))
            return [
                own for own in found if "files" not in record or str(own.relative_to(self.path)) in listed
            ]
        configs = (path for path in (self.path / CONFIG, self.path / "0" / CONFIG) if path.is_file())
        ours = next((path for path in configs if b"_target_: gazesim." in path.read_bytes()), None)
        return _matching(self.path, self.command, ours.parent != self.path) if ours else []

    def _about(self) -> dict[str, Any]:
        return {"command": self.command, "sweep": self.sweep}


def _record(folder: Path) -> dict[str, Any]:
    return json.loads((folder / RECORD).read_bytes()) if (folder / RECORD).is_file() else {}


def _contents(folder: Path) -> list[Path]:
    others = (path for path in folder.iterdir() if path.name not in (LOCK, RECORD, FIRST_FRAME))
    return [path for path in others if not PurePath(path.name).match(f"{UNFINISHED}.json")]


def _matching(folder: Path, command: str, sweep: bool) -> list[Path]:
    """The files in `folder` that are named like results of `command`, or like their temporary copies."""
    nested = (path.parent for depth in ("*", "*/*") for path in folder.glob(f"{depth}/{CONFIG}"))
    own = (run for run in nested if not run.is_relative_to(folder / STAGE) and not (run / RECORD).exists())
    runs = list(own) if sweep else [folder]
    patterns = (*RESULTS.get(command, ()), CONFIG, f"{UNFINISHED}.*")
    found = [path for run in runs for pattern in patterns for path in run.glob(pattern)]
    return [path for path in found + [*folder.glob("multirun.yaml")] * sweep if not path.is_dir()]


def _remove_if_empty(folders: Iterable[Path]) -> None:
    for folder in folders:
        with suppress(OSError):
            folder.rmdir()
