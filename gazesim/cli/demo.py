"""`gazesim demo`: draws a scene, tracks it as `track` would, and scores the result against the truth."""

from argparse import ArgumentParser

import torch

from gazesim.cli.job import Job, add_output_arguments
from gazesim.cli.track_run import Run, add_overlay_argument
from gazesim.data.tracks import read_tracks
from gazesim.data.video import Video
from gazesim.geometry import iou
from gazesim.tracking.schedule import Edit, Schedule


def add_arguments(parser: ArgumentParser) -> None:
    add_overlay_argument(parser)
    add_output_arguments(parser)


def run(job: Job) -> None:
    scene = job.build("scene")
    tracker = job.build("tracker", device=job.device, seed=job.config.seed)
    scene.save(job.out / "scene.mp4")
    video = Video(job.out / "scene.mp4")
    edits = [Edit(0, target, tuple(box)) for target, box in enumerate(scene.boxes[0].tolist())]
    demo = Run(job, video, video.frame(), Schedule(tracker, edits), {})
    demo.track()
    boxes = torch.tensor([row.box for row in read_tracks(demo.recording.tracks.path)]).view_as(scene.boxes)
    print(f"Mean overlap with the true boxes: {iou(boxes, scene.boxes).mean():.2f}")
    if job.arguments.overlay:
        print(f"To watch, open {job.folder / demo.overlay.name}")
