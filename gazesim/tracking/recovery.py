"""Re-detection: the periphery sweeps the frame, and the tracker takes a trial look at the best places."""

import math

import torch
from torch import Tensor

from gazesim.data.frames import Frames
from gazesim.geometry import POSE_SIZE, cell_centres, cell_grid, iou, to_boxes, to_frame, to_poses
from gazesim.records import put_rows, take_rows
from gazesim.tracking.engine import Engine, TrackState
from gazesim.tracking.noise import Noise

# Frames between searches, which is also how often the host reads the state.
SEARCH_EVERY = 3
# A target that has been missing for this many frames is sought this many times less often.
PATIENCE, SLOWDOWN = 90, 3
# The spacing of a sweep's windows, as a share of their size: the periphery sees little near its edges.
OVERLAP = 0.55
# Windows in one search. A frame that needs more is swept over several searches, nearest windows first.
MAX_WINDOWS = 48
CANDIDATES = 3
# A target may come back nearer or farther.
LOG_SCALES = (0.0, -0.2, 0.2)
# A place that overlaps another track by this much is taken.
TAKEN_IOU = 0.3


def recover(engine: Engine, state: TrackState, frames: Frames, noise: Noise, frame: int) -> TrackState:
    """`state`, with each lost target moved to where it is recognised, if anywhere."""
    if frame % SEARCH_EVERY or not engine.loss.lose:
        return state
    for row in (state.active & (state.missing > 0)).nonzero():
        missing = int(state.missing[row])
        attempt = (missing - 1) // SEARCH_EVERY
        if missing > PATIENCE:
            attempt, wait = divmod(attempt, SLOWDOWN)
            if wait:
                continue
        seeker = take_rows(state, row)
        if attempt % 3 == 2:
            # Learning may have carried the template onto whatever hid the target. The first one is clean.
            pose = to_poses(seeker.first_box)
            pose[:, :2] = seeker.estimate[:, :2]
            seeker = engine.placed(seeker._replace(template=seeker.first_template), pose)
        sweep = attempt // 3 if attempt % 3 == 2 else attempt - attempt // 3
        state = _seek(engine, state, seeker, row, frames, noise, sweep)
    return state


def _seek(
    engine: Engine,
    state: TrackState,
    seeker: TrackState,
    row: Tensor,
    frames: Frames,
    noise: Noise,
    sweep: int,
) -> TrackState:
    """Search for the target `seeker`, and put it in `row` [1] of `state` if it is recognised."""
    poses = _sweep(engine, seeker, frames.take(row), sweep)
    poses = poses[~_taken(state, frames, row, poses)][:CANDIDATES]
    if not len(poses):
        return state
    scales = poses.new_tensor([[0, 0, scale, scale, 0] for scale in LOG_SCALES])
    poses = (poses[:, None] + scales).flatten(0, 1)
    copies = row.expand(len(poses))
    trial = engine.placed(take_rows(seeker, torch.zeros_like(copies)), poses)
    look = engine.look(trial, frames.take(copies), take_rows(noise, copies))
    found = look.evidence.pose
    confidence, best = (look.assessment.confidence * ~_taken(state, frames, row, found)).max(0, keepdim=True)
    if confidence < engine.loss.jump:
        return state
    return put_rows(state, row, engine.placed(seeker, found[best])._replace(confidence=confidence))


def _sweep(engine: Engine, state: TrackState, frames: Frames, attempt: int) -> Tensor:
    """The poses [M, 5] that the periphery likes best for one target, best first, no two in one place."""
    pose = state.estimate[:, :POSE_SIZE]
    nearby = engine.appearance.survey(state.template, frames, pose)
    if nearby is None:
        return pose[:0]
    size = frames.size[0]
    counts = (size / (OVERLAP * to_boxes(nearby.log_likelihood.region)[0, 2:])).ceil().long().tolist()
    centres = (torch.cartesian_prod(*(cell_centres(count, pose.device) for count in counts)) + 1) * size / 2
    centres = centres[(centres - pose[:, :2]).norm(dim=-1).argsort(stable=True)]
    centres = centres.split(MAX_WINDOWS)[attempt % math.ceil(len(centres) / MAX_WINDOWS)]

    poses = torch.cat([centres, pose[:, 2:].expand(len(centres), -1)], -1)
    copies = torch.zeros_like(centres[:, 0], dtype=torch.long)
    survey = engine.appearance.survey(take_rows(state.template, copies), frames.take(copies), poses)
    assert survey is not None
    values, region = survey.log_likelihood
    scores, cells = values.flatten(1).max(-1)
    poses[:, :2] = to_frame(cell_grid(values.shape[-1], pose.device)[cells, None], region)[:, 0]
    poses = poses[scores.argsort(descending=True, stable=True)]
    boxes = to_boxes(poses)
    return poses[~(iou(boxes[:, None], boxes) > TAKEN_IOU).tril(-1).any(-1)]


def _taken(state: TrackState, frames: Frames, row: Tensor, poses: Tensor) -> Tensor:
    """Whether each of `poses` [M, 5] lies on a target, other than `row`, that is being followed."""
    others = (state.active & (state.missing == 0) & (frames.start == frames.start[row])).index_fill(
        0, row, False
    )
    return (iou(to_boxes(poses)[:, None], state.box[others]) > TAKEN_IOU).any(-1)
