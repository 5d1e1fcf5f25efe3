"""The gaze paper's system, and our best settings for its appearance model, as parts for the one tracker."""

from typing import Any

from gazesim.appearance.glimpse import GlimpseModel
from gazesim.appearance.glimpse_sensor import BOX_UNITS
from gazesim.filtering import BoxMotion, ParticleFilter
from gazesim.gaze import BayesOpt
from gazesim.tracking.loss import LossRule

PARTICLES = 100
# The paper gives no motion model. These were chosen on videos of training digits, and lengths are in their
# pixels. The first author's code has 5 px and a velocity that no measurement corrects, which drifts away.
VELOCITY_NOISE, VELOCITY_GAIN, SCALE_NOISE = 0.05, 0.1, 0.003


def paper_parts() -> dict[str, Any]:
    """A bootstrap filter, glimpses through the binary RBM, the reward sum(w^2), and Section 4's GP-UCB."""
    return _parts("paper", position=2.5, leap=1, damping=0.97)


def best_parts() -> dict[str, Any]:
    """The same appearance model and reward, with a cautious policy and motion that has heavy tails."""
    return _parts("best", position=1.6, leap=6, damping=1)


def _parts(name: str, position: float, leap: float, damping: float) -> dict[str, Any]:
    motion = BoxMotion(
        position=position / BOX_UNITS,
        velocity=VELOCITY_NOISE / BOX_UNITS,
        scale=SCALE_NOISE,
        aspect=0,
        angle=0,
        leap=leap,
        lurch=1,
        damping=damping,
        gain=VELOCITY_GAIN,
    )
    return {
        "appearance": GlimpseModel(),
        "filter": ParticleFilter(motion, PARTICLES),
        "policy": BayesOpt.preset(name),
        # The paper's tracker never gives a target up. `sure` only weighs the frames in recognition.
        "loss": LossRule(lose=0, sure=0.4),
    }
