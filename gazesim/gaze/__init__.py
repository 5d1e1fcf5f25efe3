"""Gaze policies: where to look next, learned from rewards alone."""

from gazesim.gaze.bandits import EXP3, Hedge
from gazesim.gaze.base import GazePolicy
from gazesim.gaze.baselines import Centre, Fixed, Random, RoundRobin
from gazesim.gaze.bayesopt import BayesOpt

__all__ = ["EXP3", "BayesOpt", "Centre", "Fixed", "GazePolicy", "Hedge", "Random", "RoundRobin"]
