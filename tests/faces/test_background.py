"""The shipped background, and the faces that are turned upright or not judged."""

import json
from fractions import Fraction

import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw

from benchmarks.face_wild import verdicts
from benchmarks.wild_faces import HELD_OUT, describe, fairface, lfw
from gazesim.data.frames import as_frame
from gazesim.data.video import Video, write_video
from gazesim.faces import Descriptor, FaceReader, NoFaceError, Verifier
from gazesim.faces.deciding.scorer import SCORES
from gazesim.similarity import Background, Clips, MeanDistance, NormalisedDistance
from tests.faces.test_detection import PORTRAIT


def test_strangers_in_a_tight_cluster_score_like_those_in_a_loose_one():
    generator = torch.Generator().manual_seed(0)
    points = torch.randn(2, 140, 32, generator=generator) * torch.tensor([0.2, 1]).view(2, 1, 1)
    points[0] += 5
    clips = Clips(points[:, :40].flatten(0, 1), torch.ones(80, dtype=torch.long))
    pairs = torch.combinations(torch.arange(40))
    plain, normalised = (
        [float(score.score_pairs(clips, pairs + start).mean()) for start in (0, 40)]
        for score in (MeanDistance(), NormalisedDistance(Background(points[:, 40:].flatten(0, 1))))
    )
    assert plain[1] < 4 * plain[0] and normalised[0] == pytest.approx(normalised[1], abs=0.03)


def test_a_clip_is_not_matched_to_its_own_person():
    features = torch.arange(12.0)[:, None]
    background = Background(features, people=torch.tensor([0] * 4 + [1] * 4 + [-1] * 4))
    clips = Clips.of([features[1:2], features[5:6] + 0.1])
    assert background.match(clips, 3).tolist() == [[4, 5, 6], [3, 8, 2]]
    assert background.distances(clips)[:, :2].isinf().equal(torch.eye(2, dtype=torch.bool))


@pytest.mark.parametrize("score", SCORES)
def test_every_score_has_a_rate_without_a_calibration(real_reader, score):
    lax, strict = (Verifier(reader=real_reader, far=far, score=score) for far in (0.01, None))
    verdict = strict.verify(PORTRAIT, PORTRAIT.transpose(Image.Transpose.FLIP_LEFT_RIGHT))
    assert lax.threshold < strict.threshold < verdict.score
    assert verdict.chance < strict.rule.far == 0.001
    assert strict.rule.is_unsure(strict.threshold - 1e-3) and not strict.rule.is_unsure(-100)


def test_a_threshold_set_by_hand_is_still_on_plain_distance(real_reader):
    descriptor = Descriptor(real_reader.descriptor.network, 150, threshold=-0.38)
    verdict = Verifier(reader=FaceReader(descriptor, real_reader.faces)).verify(PORTRAIT, PORTRAIT.rotate(5))
    assert verdict.score == pytest.approx(-torch.dist(verdict.a.features, verdict.b.features))
    assert (verdict.threshold, verdict.chance) == (pytest.approx(-0.38), None)


def test_verify_says_how_likely_a_stranger_is(cli, real_reader, tmp_path, monkeypatch):
    monkeypatch.setattr("gazesim.cli.verify.build_reader", lambda _: real_reader)
    PORTRAIT.save(photograph := tmp_path / "a.png")
    out = cli("verify", photograph, photograph, "score=svm_minus", "--out", tmp_path / "o")[1]
    verdict = json.loads((tmp_path / "o/verdict.json").read_text())
    assert "would score as high" in out
    assert (verdict["same"], verdict["unsure"], verdict["method"]) == (True, False, "SVM-minus")


@pytest.mark.parametrize("angle", [90, 180, 270])
def test_a_turned_face_is_stood_upright(real_reader, angle):
    turned, upright = real_reader.read(PORTRAIT.rotate(angle)), real_reader.read(PORTRAIT)
    assert torch.dist(turned.features, upright.features) < 0.25


def test_a_masked_face_gets_no_verdict(real_reader):
    masked = PORTRAIT.copy()
    ImageDraw.Draw(masked).ellipse((84, 112, 174, 178), (210, 225, 240))
    with pytest.raises(NoFaceError, match="covered"):
        real_reader.read(masked)


def test_a_small_face_is_found_in_4k(detector):
    frame = Image.new("RGB", (3840, 2160), "grey")
    frame.paste(PORTRAIT.resize((100, 100)), (3000, 1500))
    assert detector(as_frame(frame)).boxes[:, 2].tolist() == [pytest.approx(36, abs=6)]


@pytest.mark.parametrize("aspect", [2, Fraction(1, 2)])
def test_pixels_that_are_not_square_are_stretched_and_boxes_stay_in_the_frame(real_reader, tmp_path, aspect):
    size = (128, 256) if aspect > 1 else (256, 128)
    with write_video(path := tmp_path / "v.mp4", pixel_aspect=aspect) as write:
        write(np.array(PORTRAIT.resize(size)))
    clip, upright = real_reader.read(path), real_reader.read(PORTRAIT)
    assert Video(path).pixel_aspect == aspect and torch.dist(clip.features, upright.features) < 0.3
    torch.testing.assert_close(clip.boxes, upright.boxes * torch.tensor(size * 2) / 256, atol=6, rtol=0)


def test_photographs_that_fitted_nothing(real_reader, real_data):
    rule = Verifier(reader=real_reader).rule
    known = describe(real_reader, lfw(real_data, HELD_OUT)[:100])
    _, accepted, same, _ = verdicts(rule, known, (1, 1), real_reader.device)
    assert (
        len(known.pose) >= 98
        and accepted[same].float().mean() > 0.85
        and accepted[~same].float().mean() < 0.002
    )
    asian = [own for own in fairface(real_data, HELD_OUT) if own.group == "East Asian"][:80]
    assert verdicts(rule, describe(real_reader, asian), (1, 1), real_reader.device)[1].float().mean() < 0.004
