"""Recognition while tracking: a multi-fixation RBM over the last few glimpses, and a belief summed over time.

Shapes: T fixations, D first-layer features, F factors, H top hidden units, C classes.
"""

from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import softplus

from gazesim.appearance.base import Assessment, Evidence
from gazesim.appearance.glimpse import DIGIT_RBMS, GlimpseModel, GlimpseTemplate
from gazesim.appearance.glimpse_sensor import Window
from gazesim.appearance.rbm import RBM
from gazesim.data.frames import Frames
from gazesim.files.store import SHIPPED_WEIGHTS, load_tensors, save_tensors
from gazesim.geometry import cell_grid

DIGIT_RECOGNISER = SHIPPED_WEIGHTS / "digit_recogniser.safetensors"
KIND = "multi-fixation RBM"
GATE_SIDE = 6  # The gates blend a grid of this many a side, about 3 px apart: a stroke's width.


class MultiFixationRBM(nn.Module):
    """One hidden layer g over the features h_t of `fixations` glimpses at gazes a_t, and the class y:

        E = -sum_t [c.h_t + g.P (z(a_t) * W h_t)] - b.g - d_y - g.U_y

    The gates z(a), from 0 to 1, switch each factor on or off with the gaze. Summing over g gives p(y | h, a)
    in closed form.
    """

    anchors: Tensor

    def __init__(
        self,
        features: int,
        classes: int,
        fixations: int = 4,
        factors: int = 192,
        hidden: int = 128,
        seed: int = 0,
    ) -> None:
        super().__init__()
        self.sizes = {"features": features, "classes": classes, "fixations": fixations}
        self.sizes |= {"factors": factors, "hidden": hidden}
        generator = torch.Generator().manual_seed(seed)

        def weights(rows: int, columns: int, deviation: float) -> nn.Parameter:
            return nn.Parameter(deviation * torch.randn(rows, columns, generator=generator))

        self.filters = weights(features, factors, features**-0.5)  # W
        self.pooling = weights(factors, hidden, factors**-0.5)  # P
        self.gates = weights(GATE_SIDE**2, factors, 2.0)
        self.class_weights = weights(classes, hidden, hidden**-0.5)  # U
        self.feature_bias = nn.Parameter(torch.zeros(features))
        self.hidden_bias = nn.Parameter(torch.zeros(hidden))
        self.class_bias = nn.Parameter(torch.zeros(classes))
        self.register_buffer("anchors", cell_grid(GATE_SIDE), persistent=False)

    def gate(self, gazes: Tensor) -> Tensor:
        """z(a) [..., F] for `gazes` [..., 2]."""
        closeness = (gazes.unsqueeze(-2) - self.anchors).square().sum(-1) * (-(GATE_SIDE**2) / 4)
        return (closeness.softmax(-1) @ self.gates).sigmoid()

    def drive(self, features: Tensor, gazes: Tensor) -> Tensor:
        """What a fixation of `features` [..., D] at `gazes` [..., 2] adds to the hidden input [..., H]."""
        return (self.gate(gazes) * (features @ self.filters)) @ self.pooling

    def class_scores(self, drives: Tensor) -> Tensor:
        """log p(y | h, a) [B, C] up to a constant, from `drives` [B, T, H]."""
        hidden_input = drives.sum(1, keepdim=True) + self.hidden_bias + self.class_weights
        return softplus(hidden_input).sum(2) + self.class_bias

    def free_energy(self, features: Tensor, gazes: Tensor) -> Tensor:
        """F(h, y | a) [B, C] of `features` [B, T, D] at `gazes` [B, T, 2], for each class."""
        return -self.class_scores(self.drive(features, gazes)) - features.sum(1) @ self.feature_bias[:, None]

    def reconstruct(self, features: Tensor, gazes: Tensor, labels: Tensor, noise: Tensor) -> Tensor:
        """The mean features [B, T, D] given hidden units that uniform `noise` [B, H] samples."""
        hidden_input = self.drive(features, gazes).sum(1) + self.hidden_bias + self.class_weights[labels]
        hidden = (noise < hidden_input.sigmoid()).float()
        factors = self.gate(gazes) * (hidden @ self.pooling.T).unsqueeze(1)
        return (factors @ self.filters.T + self.feature_bias).sigmoid()

    def save(self, path: str | Path) -> None:
        """Store the machine with its sizes."""
        save_tensors(path, KIND, self.state_dict(), self.sizes)

    @classmethod
    def load(cls, path: str | Path) -> "MultiFixationRBM":
        """The stored machine, on the CPU."""
        tensors, sizes = load_tensors(path, KIND)
        machine = cls(**sizes)
        machine.load_state_dict(tensors)
        return machine


class RecognisingTemplate(NamedTuple):
    """A `GlimpseTemplate`, and what the target's glimpses have said about its class."""

    window: Window
    pose: Tensor
    sharpness: Tensor
    drives: Tensor  # [B, T, H]: the latest fixations, oldest first
    log_belief: Tensor  # [B, C]; its exponentials sum to 1


class DigitRecogniser(GlimpseModel):
    """A `GlimpseModel` that also tells which digit it follows, from the policy's own fixations alone.

    Read the answer from `tracker.state.template.log_belief`. A frame counts as far as the tracker trusts it.
    """

    def setup(self) -> None:
        super().setup()
        # The top layer was trained on these features, whichever RBM does the tracking.
        self.first_layer = RBM.load(DIGIT_RBMS["binary"]).requires_grad_(False)
        self.top_layer = MultiFixationRBM.load(DIGIT_RECOGNISER).requires_grad_(False)

    def init(self, frames: Frames, poses: Tensor) -> Any:
        template: GlimpseTemplate = super().init(frames, poses)
        batch, sizes = len(poses), self.top_layer.sizes
        drives = poses.new_zeros(batch, sizes["fixations"], sizes["hidden"])
        return RecognisingTemplate(*template, drives, poses.new_zeros(batch, sizes["classes"]).log_softmax(1))

    def adapt(self, template: Any, evidence: Evidence, assessment: Assessment, trust: Tensor) -> Any:
        gaze, fixations = evidence.gazes.narrow(1, 0, 1), template.drives.shape[1]
        features = self.first_layer.hidden(self.glimpse(evidence.match.window, evidence.pose, gaze))
        drives = torch.cat(
            [template.drives.narrow(1, 1, fixations - 1), self.top_layer.drive(features, gaze)], 1
        )
        # Each fixation stays for T frames, so a frame's verdict is worth a T-th of an independent one.
        vote = self.top_layer.class_scores(drives).log_softmax(1) * (trust.unsqueeze(1) / fixations)
        return template._replace(drives=drives, log_belief=(template.log_belief + vote).log_softmax(1))
