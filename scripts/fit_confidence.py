"""Fit the weights of the default appearance model's confidence, and store them.

    python -m scripts.fit_confidence --data DATA

The tracker is run with the truth for its confidence, over plain runs and cuts to other footage. Every place
that it judges, while following or while searching, becomes an example. The cuts are made from reversed and
mid-sequence runs, so they are not those that `benchmarks.recovery` scores.
"""

from dataclasses import replace

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression

from benchmarks.harness import argument_parser
from benchmarks.runs import CUT_LENGTH, CUT_START, Run, cut_away, cut_pairs, passes
from benchmarks.sequences import read_sequences
from gazesim.appearance.base import Assessment, Evidence
from gazesim.appearance.correlation import CorrelationModel, CorrelationTemplate
from gazesim.data.frames import Frames
from gazesim.files.store import SHIPPED_WEIGHTS
from gazesim.geometry import iou, to_boxes
from gazesim.tracking import Tracker

ON, OFF = 0.5, 0.1  # overlaps that make a positive and a negative example
PLAIN_FRAMES, CUT_FRAMES = 120, 7  # how much of a plain run, and of the other footage, is looked at
# The share of the loss that each kind of example carries.
SHARES = {"followed": 1.0, "followed early": 0.3, "returned": 0.6, "cut": 0.6, "decoy": 0.6, "strayed": 0.1}
EARLY = 15
STRENGTH = 2000  # the total weight of one share, against a unit ridge


class Teacher(CorrelationModel):
    """Records its cues beside the truth. It follows only where it is right, and never after a cut."""

    def setup(self) -> None:
        super().setup()
        self.examples: dict[str, list[np.ndarray]] = {kind: [] for kind in SHARES}

    def watch(self, run: Run, cut: bool) -> None:
        tracker = Tracker(appearance=self)
        tracker.init(run.frame(0), run.truth[0])
        for index in range(1, min(len(run), PLAIN_FRAMES)):
            self.index, self.truth = index, run.truth[index]
            self.after = cut and index >= CUT_START
            self.away = self.after and index < CUT_START + CUT_LENGTH
            if not (self.away and index >= CUT_START + CUT_FRAMES):
                tracker.update(run.frame(index))
            if not cut and tracker.state.missing > CUT_FRAMES:
                return

    def assess(self, template: CorrelationTemplate, frames: Frames, evidence: Evidence) -> Assessment:
        assessment = super().assess(template, frames, evidence)
        overlaps = iou(to_boxes(evidence.pose), self.truth) * (not self.away)
        searching = len(overlaps) > 1
        following = "followed early" if self.index < EARLY else "followed"
        on = "returned" if searching or self.after else following
        off = "decoy" if searching else "cut" if self.after else "strayed"
        cues = torch.cat([assessment.cues, template.usual], -1).numpy()
        self.examples[on] += list(cues[overlaps.numpy() > ON])
        self.examples[off] += list(cues[overlaps.numpy() < OFF])
        return replace(assessment, confidence=(overlaps > OFF).float() * (not self.after and not searching))


if __name__ == "__main__":
    runs = passes(read_sequences(argument_parser(__doc__).parse_args()))
    teacher = Teacher()
    for run in runs["forwards"] + runs["reversed"]:
        teacher.watch(run, cut=False)
    middles = [run for run in runs["from the middle"][::-1] if len(run) > 2 * CUT_START]
    for run, other in [*cut_pairs(runs["reversed"]), *list(cut_pairs(middles))[::2]]:
        teacher.watch(cut_away(run, other, CUT_LENGTH), cut=True)

    groups = {kind: np.stack(rows) for kind, rows in teacher.examples.items() if rows}
    present = np.concatenate(
        [[kind.startswith(("followed", "returned"))] * len(rows) for kind, rows in groups.items()]
    )
    weights = np.concatenate(
        [[STRENGTH * SHARES[kind] / len(rows)] * len(rows) for kind, rows in groups.items()]
    )
    model = LogisticRegression(max_iter=2000).fit(np.concatenate(list(groups.values())), present, weights)
    teacher.confidence.weight.copy_(torch.from_numpy(model.coef_[0]))
    teacher.confidence.bias.fill_(model.intercept_[0])
    teacher.confidence.save(SHIPPED_WEIGHTS / "confidence.safetensors")
    for kind, rows in groups.items():
        quantiles = np.quantile(model.predict_proba(rows)[:, 1], [0.01, 0.1, 0.5, 0.9, 0.99]).round(3)
        print(f"# {kind}: {len(rows)} examples; confidence at 1, 10, 50, 90 and 99%: {quantiles}")
