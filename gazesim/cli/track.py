"""`gazesim track`: from the arguments to the targets to follow."""

import math
import sys
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from functools import partial
from pathlib import Path

from gazesim.cli.console import notice
from gazesim.cli.job import Job, add_output_arguments
from gazesim.cli.track_many import track_many, video_name
from gazesim.cli.track_run import Run, add_overlay_argument
from gazesim.data.annotations import Box, parse_box
from gazesim.data.video import DEFAULT_RATE, Video, VideoFrame, list_files
from gazesim.errors import InputError
from gazesim.evaluation.distributed import is_main, join_processes, own_device
from gazesim.files.tables import GROUPED
from gazesim.plotting.box_picker import drag_boxes, grid_figure
from gazesim.plotting.tracks import save_figure
from gazesim.runs.folder import FIRST_FRAME
from gazesim.runs.summary import Scale
from gazesim.tracking.backward import Earlier, follow_back
from gazesim.tracking.detection_file import DetectionDriver, read_detections
from gazesim.tracking.lockstep import Lockstep
from gazesim.tracking.schedule import Edit, Schedule, read_edits
from gazesim.tracking.session import Driver
from gazesim.tracking.tracker import Tracker

SHARES_WORK = True


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("video", type=Path, nargs="+", help="video files or folders of frames")
    add(
        "--box",
        action="append",
        default=[],
        metavar="X,Y,W,H",
        help="a target in the first frame; may repeat",
    )
    add("--name", action="append", default=[], help="a name for each --box, in order")
    add(
        "--boxes",
        type=Path,
        metavar="FILE",
        help="a table frame,target,x,y,w,h that adds, corrects and removes",
    )
    add("--detections", type=Path, metavar="FILE", help="a detector's boxes, as MOTChallenge has them")
    add("--backward", action="store_true", help="also follow each target back from its first box")
    add("--scale", metavar="LENGTHS", help="real units for summary.csv, such as 37.5px=1cm")
    add("--init", choices=["motion", "faces"], help="find the targets: what moves, or every face")
    add(
        "--start",
        type=frame_number,
        default=0,
        metavar="FRAME",
        help="the first frame to track, counted from 0",
    )
    add("--end", type=frame_number, metavar="FRAME", help="the last frame to track")
    add("--fps", type=float, default=DEFAULT_RATE, help="frames a second of a folder (default: %(default)g)")
    add("--export", action="append", default=[], choices=["otb", "mot", "masks"], help="also write this form")
    add("--resume", action="store_true", help="continue the run in --out from its checkpoint")
    add_overlay_argument(parser)
    add_output_arguments(parser)


def frame_number(text: str) -> int:
    """A frame's number as it was typed."""
    if GROUPED.fullmatch(text):
        raise ArgumentTypeError(f"write the frame {text} without a separator")
    return int(text)


def run(job: Job) -> None:
    _check(job.arguments)
    # The first process has claimed --out before any other writes there.
    join_processes()
    if len(videos := job.arguments.video) > 1:
        track_many(job, videos, _track)
    elif is_main():
        _track(job, videos[0], None)


def _track(job: Job, path: Path, lockstep: Lockstep | None) -> None:
    arguments, build = (
        job.arguments,
        partial(job.build, "tracker", device=own_device(job.device), seed=job.config.seed),
    )
    video, scale = Video(path, arguments.fps), Scale.parse(arguments.scale) if arguments.scale else Scale()
    first, tracker = video.frame(arguments.start), build()
    if "masks" in arguments.export and not tracker.engine.has_masks:
        raise InputError("--export masks needs tracker=deep.")
    stop = None if arguments.end is None else arguments.end + 1
    driver, firsts = _driver(job, tracker, video, first, stop), []
    if arguments.backward and isinstance(driver, Schedule):
        # --box and --init use --start to say where their boxes are. A table of boxes has its own frames.
        first = first if arguments.boxes and not arguments.box else video.frame(0)
        firsts = [edit for edit in driver.first_boxes() if first.index < edit.frame < (stop or math.inf)]
        tracker.init(first.pixels, [])

    def earlier(done: int) -> Earlier:
        needed = any(edit.frame > done + 1 for edit in firsts)
        return follow_back(video, first.index, firsts, build()) if needed else {}

    settings = {"--init": arguments.init, "first box for --backward": ascii(firsts) if firsts else None}
    company = lockstep.member(tracker) if lockstep else None
    last = Run(job, video, first, driver, settings).track(
        stop, arguments.resume, arguments.export, scale, earlier, company
    )
    given = driver.edits if isinstance(driver, Schedule) else getattr(driver, "detections", ())
    if unused := [frame for frame in given if frame > last]:
        notice(f"The boxes from frame {min(unused)} on were not used: the last frame tracked is {last}.")


def _check(arguments: Namespace) -> None:
    if arguments.start < 0 or (arguments.end is not None and arguments.end < arguments.start):
        raise InputError("Frames count from 0, and --end may not come before --start.")
    if not 0 < arguments.fps < math.inf:
        raise InputError(f"--fps must be above 0, not {arguments.fps}.")
    if arguments.init and arguments.box:
        raise InputError("Give either --box or --init, not both.")
    if arguments.detections and (arguments.box or arguments.boxes or arguments.init or arguments.name):
        raise InputError("--detections starts and ends its own targets, so it takes no other boxes or names.")
    if arguments.backward and (arguments.detections or arguments.init == "faces"):
        raise InputError("--backward goes with --box, --boxes or --init motion.")
    if len(arguments.video) > 1 and not (
        arguments.box or arguments.boxes or arguments.init or arguments.detections
    ):
        raise InputError("Say what to track in these videos with --box, --boxes, --detections or --init.")
    if arguments.init == "faces" and (arguments.boxes or arguments.name):
        raise InputError("--init faces starts and ends its own targets, so it takes no --boxes or --name.")


def _driver(job: Job, tracker: Tracker, video: Video, first: VideoFrame, stop: int | None) -> Driver:
    arguments = job.arguments
    if arguments.detections:
        return DetectionDriver(tracker, read_detections(_table_for(video, arguments.detections)))
    if arguments.init == "faces":
        from gazesim.cli.track_faces import FaceDriver  # The detector is slow to import.

        faces = job.build("faces", tracker=tracker)
        faces.reset(video.pixel_aspect)
        return FaceDriver(faces)
    edits = read_edits(_table_for(video, arguments.boxes)) if arguments.boxes else []
    frame, boxes = first.index, [parse_box(text) for text in arguments.box]
    if arguments.init == "motion":
        frame, boxes = job.build("motion")(video.frames(first.index, stop))
        notice(f"Found moving at frame {frame}: {_as_arguments(boxes)}")
    elif not boxes and not edits:
        boxes = _ask_for_boxes(job, first)
    if len(arguments.name) > len(boxes):
        raise InputError(
            f"There are {len(arguments.name)} --name for {len(boxes)} --box: give one name a box."
        )
    schedule = Schedule(tracker, [Edit(frame, *pair) for pair in enumerate(boxes)] + edits, arguments.name)
    schedule.check(first)
    return schedule


def _table_for(video: Video, path: Path) -> Path:
    """The table at `path`, or the one in that folder which is named after `video`."""
    if not path.is_dir():
        return path
    stem = video_name(video.path)
    if len(found := [own for own in list_files(path, {".csv", ".txt"}) if own.stem == stem]) != 1:
        raise InputError(f"{path} needs either {stem}.csv or {stem}.txt.")
    return found[0]


def _ask_for_boxes(job: Job, frame: VideoFrame) -> list[Box]:
    if sys.stdin is not None and sys.stdin.isatty() and (boxes := drag_boxes(frame.pixels)):
        notice(f"Tracking {_as_arguments(boxes)}")
        return boxes
    job.folder.mkdir(parents=True, exist_ok=True)
    save_figure(grid_figure(frame.pixels), path := job.folder / FIRST_FRAME)
    raise InputError(
        f"Say what to track with --box X,Y,W,H, --init motion or --init faces. "
        f"To read a box off, see frame {frame.index} with a pixel grid in {path}."
    )


def _as_arguments(boxes: list[Box]) -> str:
    return " ".join("--box " + ",".join(f"{value:g}" for value in box) for box in boxes)
