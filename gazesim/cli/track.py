"""`gazesim track`: from the arguments to the targets to follow."""

import math
import sys
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from pathlib import Path

from gazesim.cli.console import notice
from gazesim.cli.job import Job, add_output_arguments
from gazesim.cli.track_run import Run, add_overlay_argument
from gazesim.data.annotations import Box, parse_box
from gazesim.data.video import DEFAULT_RATE, Video, VideoFrame
from gazesim.errors import InputError
from gazesim.files.tables import GROUPED
from gazesim.plotting.box_picker import drag_boxes, grid_figure
from gazesim.plotting.tracks import save_figure
from gazesim.runs.folder import FIRST_FRAME
from gazesim.tracking.schedule import Edit, Schedule, read_edits
from gazesim.tracking.session import Driver


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("video", type=Path, help="a video file or a folder of frames")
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
    add("--export", action="append", default=[], choices=["otb", "mot"], help="also write this form")
    add("--resume", action="store_true", help="continue the run in --out from its checkpoint")
    add_overlay_argument(parser)
    add_output_arguments(parser)


def frame_number(text: str) -> int:
    """A frame's number as it was typed."""
    if GROUPED.fullmatch(text):
        raise ArgumentTypeError(f"write the frame {text} without a separator")
    return int(text)


def run(job: Job) -> None:
    arguments = job.arguments
    _check(arguments)
    video = Video(arguments.video, arguments.fps)
    first = video.frame(arguments.start)
    stop = None if arguments.end is None else arguments.end + 1
    driver = _driver(job, video, first, stop)
    settings = {"--init": arguments.init}
    last = Run(job, video, first, driver, settings).track(stop, arguments.resume, arguments.export)
    if isinstance(driver, Schedule) and (unused := [frame for frame in driver.edits if frame > last]):
        notice(f"The boxes from frame {min(unused)} on were not used: the last frame tracked is {last}.")


def _check(arguments: Namespace) -> None:
    if arguments.start < 0 or (arguments.end is not None and arguments.end < arguments.start):
        raise InputError("Frames count from 0, and --end may not come before --start.")
    if not 0 < arguments.fps < math.inf:
        raise InputError(f"--fps must be above 0, not {arguments.fps}.")
    if arguments.init and arguments.box:
        raise InputError("Give either --box or --init, not both.")
    if arguments.init == "faces" and (arguments.boxes or arguments.name):
        raise InputError("--init faces starts and ends its own targets, so it takes no --boxes or --name.")


def _driver(job: Job, video: Video, first: VideoFrame, stop: int | None) -> Driver:
    arguments = job.arguments
    tracker = job.build("tracker", device=job.device, seed=job.config.seed)
    if arguments.init == "faces":
        from gazesim.cli.track_faces import FaceDriver  # The detector is slow to import.

        faces = job.build("faces", tracker=tracker)
        faces.reset(video.pixel_aspect)
        return FaceDriver(faces)
    edits = read_edits(arguments.boxes) if arguments.boxes else []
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
