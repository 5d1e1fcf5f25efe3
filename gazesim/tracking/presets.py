"""Named trackers. Each is an `Engine`, made afresh so that no two trackers share a module."""

from collections.abc import Callable

from gazesim.appearance.colour import ColourModel
from gazesim.appearance.correlation import CorrelationModel
from gazesim.appearance.extent import Extent
from gazesim.appearance.fovea import Fovea
from gazesim.appearance.glimpse import GlimpseModel
from gazesim.appearance.glimpse_sensor import BOX_UNITS
from gazesim.appearance.periphery import Periphery
from gazesim.devices import in_float32
from gazesim.errors import InputError
from gazesim.filtering import BoxMotion, ParticleFilter
from gazesim.gaze.bayesopt import BayesOpt
from gazesim.settings import revise
from gazesim.tracking.engine import Engine
from gazesim.tracking.loss import LossRule
from gazesim.tracking.stillness import Stillness


def fast() -> Engine:
    """The default with smaller windows, fewer particles, and the fovea on every other frame."""
    return Engine(
        appearance=CorrelationModel(
            periphery=Periphery(cells=24, rate=0.05),
            fovea=Fovea(cells=16, rate=0.06),
            colour=ColourModel(rate=0.14),
            extent=Extent(gain=0.4),
        ),
        filter=ParticleFilter(count=96),
        fixate_every=2,
    )


def paper() -> Engine:
    """A bootstrap filter, glimpses through the binary RBM, the reward sum(w^2), and Section 4's GP-UCB."""
    # The paper gives no motion model. This one was chosen on videos of training digits, in whose pixels the
    # lengths are. The first author's code has 5 px, and a velocity that no measurement corrects.
    motion = BoxMotion(
        position=2.5 / BOX_UNITS,
        velocity=0.05 / BOX_UNITS,
        scale=0.003,
        aspect=0,
        angle=0,
        position_tail=1,
        shape_tail=1,
        damping=0.97,
        gain=0.1,
        fast=None,
    )
    return Engine(
        appearance=GlimpseModel(),
        filter=ParticleFilter(motion, count=100),
        policy=BayesOpt.preset("paper"),
        # The paper's tracker never gives a target up. `sure` only weighs the frames in recognition.
        loss=LossRule(lose=0, sure=0.4),
        stillness=Stillness(noise=0),
    )


def best() -> Engine:
    """The same appearance model and reward, with a cautious policy and motion that has heavy tails."""
    motion = {"position": 1.6 / BOX_UNITS, "position_tail": 6, "damping": 1}
    return revise(paper(), {"filter": {"motion": motion}, "policy": BayesOpt.preset("best")})


def deep() -> Engine:
    """The default, and a look by SAM 2 at one window for each target."""
    from gazesim.tracking.deep import DeepEngine  # Only this preset needs the extra.

    return DeepEngine()


PRESETS: dict[str, Callable[[], Engine]] = {
    "default": Engine,
    "fast": fast,
    "deep": deep,
    "paper": paper,
    "best": best,
}


@in_float32
def preset_engine(name: str) -> Engine:
    """The preset `name`."""
    if name not in PRESETS:
        raise InputError(f"Unknown tracker preset {name!r}. Choose from: {', '.join(PRESETS)}.")
    return PRESETS[name]()
