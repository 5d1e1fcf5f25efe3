"""`gazesim identify`: name the people of a gallery in videos."""

from argparse import ArgumentParser
from collections.abc import Callable
from functools import partial
from pathlib import Path

from gazesim.cli.console import notice, print_table, progress
from gazesim.cli.faces import add_gallery_argument, add_verdict_arguments, build_reader
from gazesim.cli.job import Job, add_output_arguments
from gazesim.data.video import Video, VideoFrame
from gazesim.data.video.writer import write_video
from gazesim.faces.deciding.identifier import Identifier, Identity, NamedFrame, appearances
from gazesim.files.tables import table_writer, write_table
from gazesim.plotting.canvas import Canvas, colour_of
from gazesim.threads import in_background, prefetch

IDENTITIES = ("video", "frame", "time", "target", "name", "score", "x", "y", "w", "h")
APPEARANCES = ("video", "name", "start", "end")
UNNAMED = (170, 170, 170)


def add_arguments(parser: ArgumentParser) -> None:
    add_gallery_argument(parser)
    parser.add_argument(
        "videos", type=Path, nargs="+", metavar="VIDEO", help="videos, folders of frames or photographs"
    )
    add_verdict_arguments(parser)
    parser.add_argument("--no-overlay", action="store_true", help="write no labelled video")
    add_output_arguments(parser)


def run(job: Job) -> None:
    videos = [Video(path) for path in job.arguments.videos]
    arguments, reader, ranges = job.arguments, build_reader(job), []
    identifier = Identifier(arguments.gallery, arguments.calibration, reader, arguments.far, job.config.score)
    with table_writer(job.out / "identities.csv", IDENTITIES) as write_rows:
        for number, video in enumerate(videos):
            shown = partial(progress, description=video.path.name, total=video.expected_frames)
            frames = identifier.review(video, shown)
            write_rows(_row(video, frame, face) for frame in frames for face in frame.faces)
            for name, start, end in appearances(frames, 1 / video.rate):
                ranges.append((str(video.path), name, round(start, 3), round(end, 3)))
            _report(video, frames)
            if not arguments.no_overlay:
                # The number keeps apart videos of one name from different folders.
                file = "labelled.mp4" if len(videos) == 1 else f"labelled-{number}-{video.path.stem[:50]}.mp4"
                _label(video, frames, job.out / file)
    write_table(job.out / "appearances.csv", APPEARANCES, ranges)
    print_table([heading.title() for heading in APPEARANCES], ranges)
    print(
        f"Threshold {identifier.threshold:.3f} for {len(identifier.names)} enrolled. "
        f"The results are in {job.folder}"
    )


def _report(video: Video, frames: list[NamedFrame]) -> None:
    faces = [face for frame in frames for face in frame.faces]
    tracks, judged = (
        {face.target for face in faces},
        {face.target for face in faces if face.score is not None},
    )
    if video.damage:
        notice(video.damage)
    if not tracks:
        notice(f"{video.path}: no face was found.")
    elif unclear := len(tracks - judged):
        notice(f"{video.path}: {unclear} of {len(tracks)} face tracks were too small, blurred or covered.")


def _label(video: Video, frames: list[NamedFrame], path: Path) -> None:
    with (
        write_video(path, video.rate, video.path, video.pixel_aspect, draft=True) as write,
        in_background(partial(_draw, write)) as draw,
    ):
        for frame, named in zip(progress(prefetch(video), path.name, len(frames)), frames, strict=False):
            draw(frame, named.faces)


def _row(video: Video, frame: NamedFrame, face: Identity) -> list[object]:
    score = "" if face.score is None else round(face.score, 4)
    box = (round(value, 2) for value in face.box)
    return [str(video.path), frame.index, round(frame.time, 6), face.target, face.name or "", score, *box]


def _draw(write: Callable[..., None], frame: VideoFrame, faces: list[Identity]) -> None:
    canvas = Canvas(frame.pixels)
    for face in faces:
        canvas.box(face.box, colour_of(face.target) if face.name else UNNAMED, face.name or "")
    write(canvas.pixels(), frame.time)
