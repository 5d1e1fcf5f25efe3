"""The whole path, with the real networks on real faces."""

from contextlib import suppress
from itertools import combinations

import pytest
import torch
from PIL import Image

from benchmarks.face_inputs import MATCHING
from benchmarks.face_verdicts import GRID_FACE, Pointing
from gazesim.data.video import Video
from gazesim.faces.clips import NoFaceError
from gazesim.faces.deciding.calibration import Calibration
from gazesim.faces.deciding.gallery import Gallery
from gazesim.faces.deciding.identifier import Identifier
from gazesim.faces.deciding.verifier import Verifier
from gazesim.faces.reading.stills import describe_with_pose
from gazesim.metrics import roc
from gazesim.similarity import Clips, Cosine


@pytest.fixture(scope="module")
def videos(real_data):
    return {path.stem: Video(path) for path in sorted(real_data.glob("faces/videos/*.mpg"))}


@pytest.fixture(scope="module")
def clips(videos, real_reader):
    return {name: real_reader.read(video.path) for name, video in videos.items()}


def accepted(reader, clips):
    verifier = Verifier(reader=reader)
    return {frozenset(pair) for pair in combinations(clips, 2) if verifier.verify(*map(clips.get, pair))}


def test_of_55_pairs_only_the_matching_one_is_accepted(real_reader, clips):
    assert len(clips) == 11
    assert accepted(real_reader, clips) == {MATCHING}
    assert not any(clip.notes() for clip in clips.values())


@pytest.mark.parametrize(
    ("width", "pixelated"), [(48, False), (32, False), (24, False), (16, False), (16, True)]
)
def test_shrunk_faces_give_no_false_accept(real_reader, videos, width, pixelated):
    clips = {}
    for name, video in videos.items():
        image = Image.fromarray(video.frame(5).pixels.numpy())
        small = image.resize([round(side * width / GRID_FACE) for side in image.size])
        with suppress(NoFaceError):
            clips[name] = real_reader.read(
                small.resize(image.size, Image.Resampling.NEAREST) if pixelated else small
            )
    assert accepted(real_reader, clips) <= {MATCHING}
    assert len(clips) == {48: 11, 24: 0, 16: 0}.get(width, len(clips))


def test_footage_without_a_face_gets_no_verdict(real_reader, real_data):
    with pytest.raises(NoFaceError, match="no face was found"):
        real_reader.read(real_data / "tracking" / "Deer" / "video.mp4")


def test_clips_side_by_side_get_the_right_names_and_a_cut_starts_afresh(real_reader, videos, clips, tmp_path):
    gallery = Gallery(tmp_path, real_reader)
    gallery.add_many({name: [clips[name]] for name in ("pwij3p", "brbk7n", "bbaf2n")})
    identifier, seen = Identifier(gallery), []
    for left, right in (("id2_vcd_swwp2s", "brbk7n"), ("lbax4n", "bbaf2n")):
        for halves in zip(videos[left].frames(20, 35), videos[right].frames(20, 35), strict=True):
            faces = identifier.step(torch.cat([half.pixels for half in halves], 1), len(seen) / 25)
            seen.append([(face.target, face.name) for face in faces])
    assert seen == [[(0, "pwij3p"), (1, "brbk7n")]] * 15 + [[(2, None), (3, "bbaf2n")]] * 15


def test_on_pointing04_calibration_beats_the_cosine_by_a_quarter(real_data, descriptor, detector):
    data = Pointing(real_data / "faces" / "pointing04")
    # Every other frame, to halve the time. Rows of poses have an odd length, so every angle remains.
    features, pose = describe_with_pose(descriptor, data.frames[::2], detector)
    assert torch.corrcoef(torch.stack([pose[:, 0], torch.tensor(data.pose[::2, 0]).float()]))[0, 1] > 0.95
    members = [[frame // 2 for frame in own if frame % 2 == 0] for own in data.members]
    clips, results = Clips.of([features[own] for own in members], [pose[own] for own in members]), []
    for fold in data.fold.unique():
        known, tested = data.fold != fold, (data.fold[data.pairs] == fold).all(-1)
        calibration = Calibration.fit(
            clips.select(known), list(map(str, data.person[known].tolist())), signature=descriptor.signature()
        )
        scores = (score.score_pairs(clips, data.pairs[tested]) for score in (calibration, Cosine()))
        results.append((*scores, data.same[tested]))
    default, cosine, same = map(torch.cat, zip(*results, strict=True))
    assert roc(default, same).auc > 0.985
    assert roc(default, same).eer < 0.75 * roc(cosine, same).eer
