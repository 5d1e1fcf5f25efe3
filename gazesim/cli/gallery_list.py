"""`gazesim gallery list`: who is enrolled."""

from argparse import ArgumentParser

from gazesim.cli.console import print_table
from gazesim.cli.faces import add_gallery_argument
from gazesim.cli.job import Job
from gazesim.faces.deciding.gallery import Gallery


def add_arguments(parser: ArgumentParser) -> None:
    add_gallery_argument(parser)


def run(job: Job) -> None:
    names, clips, faces, signature = Gallery(job.arguments.gallery).load()
    counts = faces.people.bincount(minlength=len(names)).tolist()
    print_table(["Name", "Clips", "Faces"], zip(names, clips, counts, strict=True))
    print(f"{len(names)} enrolled, with descriptor={signature.name}.")
