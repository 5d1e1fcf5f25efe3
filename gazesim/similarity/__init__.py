"""Scores between clips, each a set of frame descriptors: the whole family of Wolf and Levy, 2013."""

from gazesim.similarity.background import Background
from gazesim.similarity.base import ClipModels, LinearSimilarity, Similarity
from gazesim.similarity.baselines import (
    CMSM,
    Cosine,
    MeanDistance,
    MinDistance,
    MostFrontal,
    NearestPose,
    Procrustes,
    Projection,
)
from gazesim.similarity.clips import Clips
from gazesim.similarity.matched import MBGS, SVMMinus
from gazesim.similarity.normalised import NormalisedDistance
from gazesim.similarity.one_shot import MultiShot, OneShotLDA, OneShotSVM
from gazesim.similarity.stacking import Stacked, fit_stack

__all__ = [
    "CMSM",
    "MBGS",
    "Background",
    "ClipModels",
    "Clips",
    "Cosine",
    "LinearSimilarity",
    "MeanDistance",
    "MinDistance",
    "MostFrontal",
    "MultiShot",
    "NearestPose",
    "NormalisedDistance",
    "OneShotLDA",
    "OneShotSVM",
    "Procrustes",
    "Projection",
    "SVMMinus",
    "Similarity",
    "Stacked",
    "fit_stack",
]
