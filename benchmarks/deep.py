"""The preset `deep` beside Nano and SAM 2.1 on whole frames, on the first 150 frames of each held-out clip.

SAM 2.1 at 1024 px is run, and everything is also scored, on every sixth frame. It takes over an hour, so each
tracker's boxes are kept in `--out` and read from there the next time. Delete a file to run its tracker again.
With `--case small` the clips lie in 1080p frames, and `--case memory` follows one target for 2,000 frames.
"""

import argparse
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import psutil
import torch
from matplotlib.figure import Figure
from torch import Tensor
from torch.nn.functional import interpolate

from benchmarks.harness import MEGABYTE, Row, argument_parser, clock, in_parallel, run
from benchmarks.runs import Run, back_and_forth, in_mosaic
from benchmarks.sequences import auc, doubts, read_sequences, scored
from benchmarks.trackers import Track, follow_each, peers
from gazesim import Tracker
from gazesim.appearance.segmenter import DEVIATION, MEAN, find_weights, load_network
from gazesim.data.masks import Masks
from gazesim.files.store import load_tensors, save_tensors
from gazesim.gaze import Fixed, Random
from gazesim.geometry import to_boxes, to_poses
from gazesim.tracking.presets import PRESETS

FRAMES, STRIDE = 150, 6


def spent() -> float:
    """Seconds of a CPU's own work, which other programs do not add to, or else of the clock."""
    return clock(torch.device("cuda")) if torch.cuda.is_initialized() else time.process_time()


def follow_gazesim(clip: Run, **options: Any) -> Track:
    tracker = Tracker(**options)
    results, start = [tracker.init(clip.frame(0), clip.truth[:1])], spent()
    results += [tracker.update(clip.frame(index))._replace(masks=None) for index in range(1, len(clip))]
    columns = (torch.stack([getattr(own, name) for own in results]).cpu() for name in Track._fields[:3])
    return Track(*columns, spent() - start)


@torch.inference_mode()
def follow_sam(clip: Run, size: int, stride: int, device: torch.device) -> Track:
    """`transformers`' own video model. The mask's box is mapped as the given box lay against the first mask.

    Frames between those that it sees hold its last box, and its seconds are scaled as if it had seen them.
    """
    from transformers import Sam2VideoInferenceSession

    network, (height, width, _) = load_network(find_weights(), size, device), clip.frame(0).shape
    session = Sam2VideoInferenceSession(
        video_height=size, video_width=size, inference_device=device, dtype=network.dtype
    )
    given, whole = clip.truth[0], to_poses(torch.tensor([[0.0, 0, width, height]]))
    corners = torch.stack([given[:2], given[:2] + given[2:]]) * size / torch.tensor([width, height])
    prompt = {
        "point_coords": corners[None, None].to(device),
        "point_labels": torch.tensor([[[2, 3]]], device=device),
    }
    session.add_point_inputs(session.obj_id_to_idx(0), 0, prompt)
    session.obj_with_new_inputs, poses, lost, start = [0], [], [], spent()
    for index in range(0, len(clip), stride):
        image = interpolate(
            clip.frame(index).permute(2, 0, 1)[None].float(), size, mode="bilinear", antialias=True
        )
        image = (image[0] - torch.tensor(MEAN)[:, None, None]) / torch.tensor(DEVIATION)[:, None, None]
        masks = Masks(
            network(session, frame=image.to(device, network.dtype)).pred_masks[0].float().cpu(), whole
        )
        lost.append(not masks.area())
        poses.append(poses[-1] if lost[-1] and poses else to_poses(masks.boxes()))
    own, seconds = torch.stack(poses), (spent() - start) * stride
    fit = to_poses(given) - own[0]
    own[..., :2] += fit[..., :2] * (own[..., 2:4] - own[0, :, 2:4]).exp()
    own[..., 2:] += fit[..., 2:]
    boxes, gone = (
        part.repeat_interleave(stride, 0)[: len(clip)]
        for part in (to_boxes(own), torch.tensor(lost)[:, None])
    )
    return Track(boxes, gone, (~gone).float(), seconds)


def contenders(options: argparse.Namespace) -> dict[str, Callable[[Run], Track]]:
    ours = partial(follow_gazesim, device=options.device)
    deep, sam = partial(ours, preset="deep"), partial(follow_sam, device=options.device)
    opencv = {name: lambda clip, own=own: follow_each(own, [clip])[0] for name, own in peers(options).items()}
    return opencv | {
        **{name: partial(ours, preset=name) for name in ("paper", "best", "fast")},
        "default": ours,
        "deep": deep,
        "deep, budget 0.2": partial(deep, budget=0.2),
        "deep, budget 0.2, even": partial(deep, budget=0.2, scheduler={"price": 0}),
        "deep, random window": partial(deep, policy=Random()),
        **{f"deep, fixed zoom {zoom}": partial(deep, policy=Fixed((0, zoom))) for zoom in (-1, 0, 0.55)},
        "SAM 2.1 at 288": partial(sam, size=288, stride=1),
        "SAM 2.1 at 1024": partial(sam, size=1024, stride=STRIDE),
    }


def kept(
    name: str, follow: Callable[[Run], Track], clips: Sequence[Run], options: argparse.Namespace
) -> list[Track]:
    """Each clip's track, from the file that an earlier run left if there is one."""

    folder = options.out / f"deep{'-small' * (options.case == 'small')}{'-quick' * options.quick}" / name
    if len([*folder.glob("*.safetensors")]) < len(clips):
        # Loads any network once, before the work is shared out.
        follow(clips[0].ordered(range(2)))

    def one(clip: Run) -> Track:
        path = folder / f"{clip.name}.safetensors"
        if not path.exists():
            *columns, seconds = follow(clip)
            path.parent.mkdir(parents=True, exist_ok=True)
            save_tensors(path, "track", dict(zip(Track._fields, columns, strict=False)), seconds)
        tensors, seconds = load_tensors(path, "track")
        return Track(**tensors, seconds=seconds)

    return in_parallel(one, clips)


def thinned(track: Track) -> Track:
    return Track(*(column[::STRIDE] for column in track[:3]), track.seconds)


def plot(rows: Sequence[Row]) -> Figure:
    """Accuracy against cost."""
    figure = Figure(figsize=(7, 5.5), layout="constrained")
    panel = figure.subplots()
    points = [(float(row.notes["ms a frame"]), float(row.notes["on every sixth frame"])) for row in rows]
    for row, (cost, score) in zip(rows, points, strict=True):
        panel.plot(cost, score, "o", color="tab:gray" if row.peer else "tab:blue")
        # A name goes to the right, or else to the left or above, wherever no other point is.
        beside = [other / cost for other, level in points if abs(level - score) < 0.012]
        right, left = any(1 < own < 10 for own in beside), any(0.1 < own < 1 for own in beside)
        offset, side = (
            ((0, 6), "center") if right and left else ((-6, -3), "right") if right else ((6, -3), "left")
        )
        panel.annotate(row.method, (cost, score), offset, textcoords="offset points", ha=side, fontsize=8)
    panel.set(xscale="log", xlabel="Milliseconds a frame, on one core", ylabel="AUC on every sixth frame")
    panel.margins(0.25, 0.05)
    return figure


def memory(clip: Run, options: argparse.Namespace) -> Iterator[Row]:
    run, tracker = (
        back_and_forth(clip, 41 if options.quick else 2001),
        Tracker(preset="deep", device=options.device),
    )
    tracker.init(run.frame(0), run.truth[:1])
    for index in range(1, len(run)):
        tracker.update(run.frame(index))
        if index % (len(run) // 10) == 0:
            yield Row(f"frame {index}", "deep", psutil.Process().memory_info().rss / MEGABYTE, "MB")


def measure(options: argparse.Namespace) -> Iterator[Row]:
    clips = [
        clip.ordered(range(min(len(clip), 12 if options.quick else FRAMES)))
        for clip in read_sequences(options)
    ]
    if options.case == "memory":
        yield from memory(clips[0], options)
        return
    every = contenders(options)
    names = options.only or [name for name in every if not (options.quick and "1024" in name)]
    if options.case == "small":
        clips = [in_mosaic(clip.ordered(range(min(len(clip), 60))), clips) for clip in clips[::2]]
        names = options.only or ["deep", "default", "SAM 2.1 at 288", *(["Nano"] * ("Nano" in every))]
    sparse = [clip.ordered(range(0, len(clip), STRIDE)) for clip in clips]
    rows, each = [], dict[str, Tensor]()
    for name in names:
        tracks = kept(name, every[name], clips, options)
        whole, sixths = (
            torch.tensor([auc([track], [clip]) for track, clip in zip(*pair, strict=True)])
            for pair in ((tracks, clips), ([*map(thinned, tracks)], sparse))
        )
        each[name] = torch.stack([whole, sixths])
        notes = {
            "on every sixth frame": sixths.mean(),
            "ms a frame": 1000 * sum(own.seconds for own in tracks) / sum(len(clip) - 1 for clip in clips),
            **doubts(*scored(tracks, clips)),
        }
        rival = "deep, budget 0.2" if name.endswith("even") else "deep"
        if rival in each and rival != name:
            gap = (each[rival] - each[name])[int("1024" in name)].numpy()
            notes |= {f"behind {rival}": gap.mean(), "standard error": gap.std(ddof=1) / np.sqrt(len(gap))}
        peer = name.split(",")[0] not in PRESETS
        rows.append(
            Row(
                "forwards",
                name,
                float(whole.mean()),
                "AUC",
                peer=peer,
                notes={key: float(own) for key, own in notes.items()},
            )
        )
        yield rows[-1]
    if options.case == "plain":
        shown = [row for row in rows if "," not in row.method or row.method.endswith("0.2")]
        plot(shown).savefig(options.out / "cost.png")


if __name__ == "__main__":
    parser = argument_parser(__doc__)
    parser.add_argument("--only", nargs="+", metavar="TRACKER", help="by the names in the table")
    parser.add_argument("--case", choices=["plain", "small", "memory"], default="plain")
    arguments = parser.parse_args()
    run("deep" if arguments.case == "plain" else f"deep_{arguments.case}", measure, arguments)
