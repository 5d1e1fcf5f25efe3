"""`gazesim gallery add`: enrol a person."""

from argparse import ArgumentParser
from pathlib import Path

from gazesim.cli.faces import add_gallery_argument, build_reader, report
from gazesim.cli.job import Job
from gazesim.faces.deciding.gallery import Gallery


def add_arguments(parser: ArgumentParser) -> None:
    add_gallery_argument(parser)
    parser.add_argument("name", metavar="NAME", help="a new person, or one to add clips to")
    parser.add_argument(
        "clips", type=Path, nargs="+", metavar="CLIP", help="videos, folders of images or photographs"
    )


def run(job: Job) -> None:
    arguments = job.arguments
    clips = Gallery(arguments.gallery, build_reader(job)).add(arguments.name, *arguments.clips)
    report(clips)
    print(f"Enrolled {arguments.name} from {sum(len(clip.frames) for clip in clips)} frames.")
