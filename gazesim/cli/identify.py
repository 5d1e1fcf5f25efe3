"""`gazesim identify`: name the people of a gallery in videos."""

from argparse import ArgumentParser
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from gazesim.cli.console import notice, print_table, progress
from gazesim.cli.faces import add_calibration_argument, add_gallery_argument, build_reader
from gazesim.cli.job import Job, add_output_arguments
from gazesim.data.video import Video, VideoFrame
from gazesim.data.video.writer import write_video
from gazesim.faces.deciding.identifier import Appearances, Identifier, Identity
from gazesim.files.tables import table_writer, write_table
from gazesim.plotting.canvas import Canvas, colour_of
from gazesim.threads import in_background

IDENTITIES = ("video", "frame", "time", "target", "name", "score", "x", "y", "w", "h")
APPEARANCES = ("video", "name", "start", "end")
UNNAMED = (170, 170, 170)


def add_arguments(parser: ArgumentParser) -> None:
    add_gallery_argument(parser)
    parser.add_argument(
        "videos", type=Path, nargs="+", metavar="VIDEO", help="videos, folders of frames or photographs"
    )
    add_calibration_argument(parser)
    parser.add_argument("--no-overlay", action="store_true", help="write no labelled video")
    add_output_arguments(parser)


def run(job: Job) -> None:
    videos = [Video(path) for path in job.arguments.videos]
    identifier = Identifier(job.arguments.gallery, job.arguments.calibration, build_reader(job))
    appearances = []
    with table_writer(job.out / "identities.csv", IDENTITIES) as write_rows:
        for number, video in enumerate(videos):
            # The number keeps apart videos of one name from different folders.
            name = "labelled.mp4" if len(videos) == 1 else f"labelled-{number}-{video.path.stem[:50]}.mp4"
            overlay = None if job.arguments.no_overlay else job.out / name
            ranges = _identify(identifier, video, write_rows, overlay)
            appearances += [
                (str(video.path), who, round(start, 3), round(end, 3)) for who, start, end in ranges
            ]
    write_table(job.out / "appearances.csv", APPEARANCES, appearances)
    print_table([heading.title() for heading in APPEARANCES], appearances)
    print(
        f"Threshold {identifier.threshold:.3f} for {len(identifier.names)} enrolled. Results are in {job.out}"
    )


def _identify(
    identifier: Identifier, video: Video, write_rows: Callable[..., object], overlay: Path | None
) -> list[tuple[str, float, float]]:
    appearances, judged = Appearances(), dict[int, bool]()
    with ExitStack() as stack:
        if overlay:
            write = stack.enter_context(write_video(overlay, video.rate, sound_from=video.path))
            draw = stack.enter_context(in_background(partial(_draw, write)))
        for frame, faces in progress(identifier.run(video), video.path.name, video.expected_frames):
            write_rows(_row(video, frame, face) for face in faces)
            appearances.add(faces, frame.time, 1 / video.rate)
            judged.update({face.target: judged.get(face.target) or face.score is not None for face in faces})
            if overlay:
                draw(frame, faces)
    if video.damage:
        notice(video.damage)
    if not judged:
        notice(f"{video.path}: no face was found.")
    elif unclear := sum(not clear for clear in judged.values()):
        notice(f"{video.path}: {unclear} of {len(judged)} face tracks were too small or blurred to judge.")
    return appearances.ranges()


def _row(video: Video, frame: VideoFrame, face: Identity) -> list[object]:
    score = "" if face.score is None else round(face.score, 4)
    box = (round(value, 2) for value in face.box)
    return [str(video.path), frame.index, round(frame.time, 6), face.target, face.name or "", score, *box]


def _draw(write: Callable[..., None], frame: VideoFrame, faces: list[Identity]) -> None:
    canvas = Canvas(frame.pixels)
    for face in faces:
        canvas.box(face.box, colour_of(face.target) if face.name else UNNAMED, face.name or "")
    write(canvas.pixels(), frame.time)
