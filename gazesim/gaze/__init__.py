"""Gaze policies: where to look next, learned from rewards alone."""

from gazesim.gaze.bandits import EXP3, Hedge
from gazesim.gaze.base import GazePolicy
from gazesim.gaze.baselines import Centre, Fixed, Random, RoundRobin

__all__ = ["EXP3", "Centre", "Fixed", "GazePolicy", "Hedge", "Random", "RoundRobin"]
