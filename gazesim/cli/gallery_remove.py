"""`gazesim gallery remove`: delete a person and their data."""

from argparse import ArgumentParser

from gazesim.cli.faces import add_gallery_argument
from gazesim.cli.job import Job
from gazesim.faces.deciding.gallery import Gallery


def add_arguments(parser: ArgumentParser) -> None:
    add_gallery_argument(parser)
    parser.add_argument("name", metavar="NAME")


def run(job: Job) -> None:
    Gallery(job.arguments.gallery).remove(job.arguments.name)
    print(f"Removed {job.arguments.name}, and refitted the models that had used their faces.")
