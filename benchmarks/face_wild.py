"""How often verdicts are wrong on photographs that fitted nothing: LFW, FairFace's groups, and disguises."""

import argparse
import math
import tempfile
from collections import Counter
from collections.abc import Iterator
from functools import partial

import numpy as np
import torch
from PIL import Image, ImageDraw
from torch import Tensor

from benchmarks.face_inputs import has_weights, talking_faces
from benchmarks.face_verdicts import errors
from benchmarks.harness import Row, main
from benchmarks.wild_faces import HELD_OUT, Described, describe, fairface, lfw, pairs_of
from gazesim.data.frames import as_frame
from gazesim.faces import Calibration, FaceClip, FaceReader, Gallery, Identifier
from gazesim.faces.deciding.rule import Rule, choose_rule
from gazesim.faces.deciding.scorer import SCORES
from gazesim.records import map_tensors


def disguise(reader: FaceReader, frame: Tensor) -> Tensor:
    """Every face under a mask and sunglasses, drawn otherwise than those that the screen learned from."""
    image = Image.fromarray(frame.numpy())
    draw = ImageDraw.Draw(image)
    for left, right, nose, *_ in reader.faces.detector(frame.to(reader.device)).landmarks.tolist():
        apart = max(math.dist(left, right), nose[1] - left[1])
        x, y = (left[0] + right[0]) / 2, nose[1] - 0.25 * apart
        draw.rounded_rectangle((x - apart, y, x + apart, y + 1.5 * apart), 0.4 * apart, (160, 200, 230))
        for x, y in (left, right):
            draw.ellipse((x - 0.45 * apart, y - 0.3 * apart, x + 0.45 * apart, y + 0.3 * apart), (10, 10, 10))
    return as_frame(image)


def verdicts(
    rule: Rule, faces: Described, lengths: tuple[int, int], device: torch.device
) -> tuple[Tensor, ...]:
    """The pairs' scores, and which are accepted and match, and their groups."""
    clips, pairs, same, groups = pairs_of(faces, *lengths)
    scores = rule.scorer.score_pairs(clips.to(device), pairs).cpu()
    return scores, scores >= rule.threshold(), same, groups


def by_group(case: str, method: str, accepted: Tensor, groups: Tensor, names: list[str]) -> Row:
    rates = {name: 100 * float(accepted[groups == at].float().mean()) for at, name in enumerate(names)}
    return Row(case, method, max(rates.values()), "% accepted in the worst group", notes={**rates})


def identified(
    reader: FaceReader, known: Described, fair: Described, enrolled: int = 50, rounds: int = 4
) -> Row:
    """Three quarters of LFW's people are enrolled from one photograph, and FairFace fills the gallery."""

    def as_clips(faces: Described) -> list[FaceClip]:
        blank, faces = torch.zeros(0), map_tensors(lambda own: own.to(reader.device), faces)
        parts = zip(faces.features.split(1), faces.pose.split(1), strict=True)
        return [FaceClip("", reader.signature, *part, blank, blank, blank) for part in parts]

    photographs, others = list(zip(known.people.tolist(), as_clips(known), strict=True)), as_clips(fair)
    answers: dict[str, list[bool]] = {"named": [], "misnamed": [], "LFW's strangers": [], "FairFace's": []}
    for turn in range(rounds):
        people = {str(person): clip for person, clip in photographs[::-1] if person % rounds != turn}
        spare = others[turn::rounds]
        people |= {f"other {at}": spare.pop() for at in range(enrolled - len(people))}
        with tempfile.TemporaryDirectory() as folder:
            Gallery(folder, reader).add_many({name: [clip] for name, clip in people.items()})
            identify = Identifier(folder, reader=reader).identify
        answers["FairFace's"] += [bool(identify(clip)[0]) for clip in spare]
        for person, clip in photographs:
            if str(person) not in people:
                answers["LFW's strangers"].append(bool(identify(clip)[0]))
            elif clip is not people[str(person)]:
                answers["named"].append((name := identify(clip)[0]) == str(person))
                answers["misnamed"].append(name not in (None, str(person)))
    shares = {f"% {name}": 100 * float(np.mean(own)) for name, own in answers.items()}
    return Row("LFW, identify", f"{enrolled} enrolled", shares.pop("% named"), "% named", notes={**shares})


def measure(options: argparse.Namespace) -> Iterator[Row]:
    if not talking_faces(options) or not has_weights():
        return
    reader = FaceReader.on(options.device)
    sets = {"LFW": lfw(options.data, HELD_OUT), "FairFace": fairface(options.data, HELD_OUT)}
    known, fair = (describe(reader, photographs) for photographs in sets.values())
    for (name, photographs), faces in zip(sets.items(), (known, fair), strict=True):
        sizes = sorted(Counter(own.group for own in photographs).items())
        notes = {
            group: 100 - 100 * int((faces.groups == at).sum()) / size
            for at, (group, size) in enumerate(sizes)
        }
        refused = 100 - 100 * len(faces.pose) / len(photographs)
        yield Row(name, f"{len(photographs)} photographs", refused, "% refused", notes={**notes})
    judge, names = partial(verdicts, device=reader.device), sorted({own.group for own in sets["FairFace"]})
    for score in SCORES:
        rule = choose_rule(reader, None, None, score)
        for lengths in [(1, 1), (1, 5), (5, 5)]:
            scores, accepted, same, _ = judge(rule, known, lengths)
            unsure = torch.tensor([rule.is_unsure(own) for own in scores.tolist()]).float()
            notes = {"% unsure": unsure[same].mean(), "% of errors unsure": unsure[accepted != same].mean()}
            case = "LFW, {} against {}".format(*lengths)
            yield errors(case, score, accepted, same, **{key: 100 * float(own) for key, own in notes.items()})
        yield by_group("FairFace", score, *judge(rule, fair, (1, 1))[1::2], names)

    clips = pairs_of(known, 1, 1)[0].to(reader.device)
    fitted = Calibration.fit(clips, list(map(str, known.people.tolist())), signature=reader.signature)
    rule = choose_rule(reader, fitted, None, None)
    row = by_group("FairFace", "calibrated on LFW", *judge(rule, fair, (1, 1))[1::2], names)
    row.notes["% of LFW rejected"] = 100 * (fitted.report.false_rejects or 0)
    yield row
    yield identified(reader, known, fair)

    rule, sample = choose_rule(reader, None, None, None), sets["LFW"][::2] + sets["FairFace"][::6]
    changes = {
        "upside down": lambda frame: frame.flip(0, 1),
        "on its side": lambda frame: frame.rot90(),
        "masked, in sunglasses": partial(disguise, reader),
    }
    for name, change in changes.items():
        faces = describe(reader, sample, change)
        notes = {"% judged": 100 * len(faces.pose) / len(sample)}
        if len(faces.people.unique()) < 2:
            yield Row("LFW and FairFace", name, 0, "% false accepts", notes={**notes})
        else:
            yield errors("LFW and FairFace", name, *judge(rule, faces, (1, 1))[1:3], **notes)


if __name__ == "__main__":
    main(measure)
