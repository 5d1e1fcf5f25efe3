"""How often the verdicts are wrong: on Pointing'04, which sets the thresholds, and on the GRID clips."""

import argparse
import json
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from itertools import combinations, product
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from benchmarks.face_inputs import MATCHING, has_weights, talking_faces
from benchmarks.harness import Row, main
from gazesim.cli.console import notice
from gazesim.data.frames import as_frame
from gazesim.data.video import Video
from gazesim.data.video.writer import write_video
from gazesim.faces.clips import FaceClip, FaceReader, NoFaceError
from gazesim.faces.deciding.calibration import Calibration
from gazesim.faces.deciding.gallery import Gallery
from gazesim.faces.deciding.identifier import Identifier
from gazesim.faces.deciding.rule import choose_rule
from gazesim.faces.deciding.scorer import SCORES
from gazesim.faces.deciding.verifier import Verifier
from gazesim.faces.descriptors import FALSE_ACCEPT_RATE, PRESETS, Descriptor, Signature
from gazesim.faces.reading.stills import describe_with_pose
from gazesim.metrics import roc
from gazesim.similarity import Clips

# The median width of the GRID faces in pixels, and the widths that they are shrunk to.
GRID_FACE, SHRUNK = 115, (48, 32, 24, 16)
ENLARGEMENTS = {
    "small": None,
    "enlarged again": Image.Resampling.BICUBIC,
    "pixelated": Image.Resampling.NEAREST,
}


class Pointing:
    """The data set's clips, with every wrong pair and every matching pair from different sittings."""

    def __init__(self, folder: Path) -> None:
        arrays = np.load(folder / "faces.npz")
        self.frames, self.pose = torch.from_numpy(arrays["frames"]), arrays["pose"]
        self.members = list(json.loads((folder / "clips.json").read_text()).values())
        firsts = [members[0] for members in self.members]
        self.person, self.sitting, self.fold = (
            torch.from_numpy(arrays[key][firsts]) for key in ("subject", "session", "fold")
        )
        pairs = torch.combinations(torch.arange(len(firsts)))
        same, one_sitting = (own[pairs[:, 0]] == own[pairs[:, 1]] for own in (self.person, self.sitting))
        self.pairs, self.same = pairs[~(same & one_sitting)], same[~(same & one_sitting)]

    def describe(self, descriptor: Descriptor) -> tuple[Clips, Tensor]:
        """The clips as `verify` sees them, aligned and with estimated pose; and that pose for every frame."""
        features, pose = (own.cpu() for own in describe_with_pose(descriptor, self.frames))
        return Clips.of([features[own] for own in self.members], [pose[own] for own in self.members]), pose


def errors(case: str, method: str, accepted: Tensor, same: Tensor, **notes: float) -> Row:
    rejects = 100 * float((~accepted[same]).float().mean())
    accepts = 100 * float(accepted[~same].float().mean())
    return Row(case, method, rejects, "% false rejects", notes={"% false accepts": accepts, **notes})


def without_set_up(data: Pointing, reader: FaceReader, clips: Clips, score: str | None = None) -> Row:
    rule = choose_rule(reader, None, None, score)
    scores = rule.scorer.score_pairs(clips.to(reader.device), data.pairs).cpu()
    fitted = float(scores[~data.same].quantile(1 - FALSE_ACCEPT_RATE))
    notes = {
        "% EER": 100 * roc(scores, data.same).eer,
        "threshold that accepts 0.5%": fitted,
        "% false rejects there": 100 * float((scores[data.same] < fitted).float().mean()),
    }
    method = score or reader.descriptor.name
    return errors("Pointing'04, no set-up", method, scores >= rule.threshold(), data.same, **notes)


def calibrated(data: Pointing, clips: Clips, signature: Signature) -> Iterator[Row]:
    """Each fold's pairs under a calibration on the other folds' people."""
    for far in (0.01, 0.001):
        results = []
        for fold in data.fold.unique():
            known, tested = data.fold != fold, (data.fold[data.pairs] == fold).all(-1)
            calibration = Calibration.fit(
                clips.select(known), list(map(str, data.person[known].tolist())), far, signature
            )
            scores = calibration.score_pairs(clips, data.pairs[tested])
            results.append((scores, scores >= calibration.threshold, data.same[tested]))
        scores, accepted, same = map(torch.cat, zip(*results, strict=True))
        yield errors(
            "Pointing'04, calibrated",
            f"--far {far}",
            accepted,
            same,
            **{"% EER": 100 * roc(scores, same).eer},
        )


def identified(data: Pointing, clips: Clips, reader: FaceReader) -> Row:
    """Ten people enrolled from every eighth clip of one sitting, and all fifteen probed from the other."""
    lengths, blank = clips.lengths.tolist(), torch.zeros(0)
    parts = zip(*(own.to(reader.device).split(lengths) for own in (clips.features, clips.pose)), strict=True)
    faces = [FaceClip("", reader.signature, *part, blank, blank, blank) for part in parts]
    names, first, answers = list(map(str, data.person.tolist())), data.sitting == data.sitting[0], []
    for fold in data.fold.unique():
        people: dict[str, list[FaceClip]] = {}
        for row in (first & (data.fold != fold)).nonzero()[::8, 0].tolist():
            people.setdefault(names[row], []).append(faces[row])
        with tempfile.TemporaryDirectory() as folder:
            Gallery(folder, reader).add_many(people)
            identifier = Identifier(folder, reader=reader)
        for row in (~first).nonzero()[:, 0].tolist():
            answers.append((names[row] if names[row] in people else None, identifier.identify(faces[row])[0]))
    known = [(truth, answer) for truth, answer in answers if truth]
    notes = {
        "% misnamed": 100 * np.mean([answer not in (truth, None) for truth, answer in known]),
        "% of strangers named": 100 * np.mean([bool(answer) for truth, answer in answers if not truth]),
    }
    missed = 100 * float(np.mean([answer is None for _, answer in known]))
    return Row("Pointing'04, identify", "10 enrolled", missed, "% false rejects", notes=notes)


def grid_verdicts(method: str, verifier: Verifier, paths: list[Path]) -> Row:
    clips = {}
    for path in paths:
        with suppress(NoFaceError):
            clips[path.stem] = verifier.reader.read(path)
    verdicts = {frozenset(pair): verifier.verify(*map(clips.get, pair)) for pair in combinations(clips, 2)}
    match = verdicts.pop(MATCHING, None)
    notes = {
        "clips judged": len(clips),
        "matching pair": "no verdict"
        if match is None
        else f"{'accepted' if match else 'refused'} at {match.score:.2f}",
        "best wrong pair": max((verdict.score for verdict in verdicts.values()), default="none"),
    }
    return Row(
        "GRID", method, sum(verdict.same for verdict in verdicts.values()), "false accepts", notes=notes
    )


def shrink(path: Path, folder: Path, width: int, enlargement: Image.Resampling | None) -> Path:
    """A copy of a GRID clip whose face has `width` pixels' worth of detail."""
    video, copy = Video(path), folder / f"{path.stem}.mp4"
    with write_video(copy, video.rate) as write:
        for frame in video:
            image = Image.fromarray(frame.pixels.numpy())
            small = image.resize(
                [round(side * width / GRID_FACE) for side in image.size], Image.Resampling.BOX
            )
            write(as_frame(small if enlargement is None else small.resize(image.size, enlargement)))
    return copy


def measure(options: argparse.Namespace) -> Iterator[Row]:
    if not (paths := talking_faces(options)):
        notice("Skipped: needs real faces. Give --data.")
    if not paths or not has_weights():
        return
    verifier = Verifier(reader=FaceReader.on(options.device))
    yield grid_verdicts("as filmed", verifier, paths)
    if options.quick:
        return
    with tempfile.TemporaryDirectory() as folder:
        for width, (how, enlargement) in product(SHRUNK, ENLARGEMENTS.items()):
            copies = [shrink(path, Path(folder), width, enlargement) for path in paths]
            yield grid_verdicts(f"{width} px, {how}", verifier, copies)

    data = Pointing(options.data / "faces" / "pointing04")
    for name in PRESETS:
        descriptor = Descriptor.preset(name).to(options.device)
        clips, pose = data.describe(descriptor)
        reader = FaceReader(descriptor, verifier.reader.faces)
        if name == "dlib":
            yield from (without_set_up(data, reader, clips, score) for score in SCORES)
            yield from calibrated(data, clips, reader.signature)
            yield identified(data, clips, reader)
        else:
            yield without_set_up(data, reader, clips)
            yield grid_verdicts(f"as filmed, {name}", Verifier(reader=reader), paths)
    for column, angle in enumerate(("yaw", "pitch")):
        true, found = data.pose[:, column], pose[:, column].numpy()
        notes = {"correlation": np.corrcoef(true, found)[0, 1]}
        yield Row("Pointing'04, pose", angle, float(np.abs(true - found).mean()), "degrees off", notes=notes)


if __name__ == "__main__":
    main(measure)
