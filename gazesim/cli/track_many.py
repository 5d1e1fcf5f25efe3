"""`gazesim track` on several videos, each with a results folder of its own."""

from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy
from pathlib import Path

from gazesim.cli.console import notice
from gazesim.cli.job import Job
from gazesim.errors import InputError
from gazesim.evaluation.distributed import map_shared, own_device
from gazesim.runs.folder import STAGE
from gazesim.tracking.lockstep import Lockstep
from gazesim.tracking.session import sparing_threads


def video_name(path: Path) -> str:
    """A folder's name, or a file's without its ending."""
    return path.resolve().name if path.is_dir() else path.stem


def folder_names(videos: Sequence[Path]) -> list[str]:
    """Each video's name. If two are alike, as video.mp4 in two folders, all get their place in front."""
    stems = [video_name(path) for path in videos]
    alike = Counter(name.casefold() for name in [*stems, STAGE]).most_common(1)[0][1] > 1
    return [f"{place}-{stem}" if alike else stem for place, stem in enumerate(stems)]


def track_many(job: Job, videos: Sequence[Path], track: Callable[[Job, Path, Lockstep], None]) -> None:
    """`track` each of `videos`: shared out between processes, and `batch` at a time in one step."""
    if not isinstance(batch := job.config.batch, int) or batch < 1:
        raise InputError(f"batch is a number of videos, 1 or more, not {batch!r}.")
    # A mistake in the config is no one video's.
    job.build("tracker", device=own_device(job.device))
    lockstep = Lockstep()

    def track_one(task: tuple[Path, str]) -> str | None:
        path, name = task
        try:
            track(
                Job(job.arguments, deepcopy(job.config), job.results, str(Path(job.number, name))),
                path,
                lockstep,
            )
        except (InputError, OSError) as error:
            notice(f"{path}: {error}")
            return str(path)
        return None

    def track_share(tasks: list[tuple[Path, str]]) -> list[str | None]:
        with sparing_threads(min(batch, len(tasks))), ThreadPoolExecutor(batch, "gazesim-video") as pool:
            try:
                return list(pool.map(track_one, tasks))
            except BaseException:
                lockstep.stopped = True
                raise

    failures = [*filter(None, map_shared(track_share, list(zip(videos, folder_names(videos), strict=True))))]
    if len(failures) == len(videos):
        raise InputError("None of the videos could be tracked.")
    job.results.failures += failures
