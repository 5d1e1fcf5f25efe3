"""The paper's Figure 4: the reward surface learned on each digit, and the best fixation of each run."""

import torch

from gazesim.appearance.glimpse import GlimpseModel
from gazesim.data.digit_videos import BOX
from gazesim.data.digits import CLASSES
from gazesim.experiments.study import Report, Study, follow, learned_surfaces, spread
from gazesim.geometry import to_poses
from gazesim.plotting.gaze import surfaces_figure

PAPER = "tightly clustered"  # Its text gives no number.


def run(study: Study) -> Report:
    """Track one specimen of each digit through `study.seeds` videos, all as one batch."""
    videos, tracker = study.videos(one_specimen=True), study.make_tracker()
    errors = follow(tracker, videos).reshape(CLASSES, -1).mean(1)
    surfaces, best = (part.unflatten(0, (CLASSES, -1)) for part in learned_surfaces(tracker))
    fixations = best.mean(1)

    gazes = fixations.repeat_interleave(study.seeds, 0).unsqueeze(1).to(study.device)
    views = GlimpseModel().to(study.device).view(next(iter(videos)), to_poses(videos.boxes[0]), gazes)
    figure = surfaces_figure(
        videos.targets[:: study.seeds].cpu(), surfaces.mean(1), best, views[:: study.seeds, 0].cpu()
    )

    header = ("digit", "best_x", "best_y", "spread", "mean_error", "paper")
    pixels = torch.cat([fixations, spread(best).unsqueeze(1)], 1) * BOX / 2
    values = torch.cat([pixels, errors.unsqueeze(1)], 1).tolist()
    metrics = {str(digit): dict(zip(header[1:-1], row, strict=True)) for digit, row in enumerate(values)}
    return Report(metrics, header, [[digit, *row, PAPER] for digit, row in enumerate(values)], figure)
