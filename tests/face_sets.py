"""Miniature face data sets, in the array layout and in YouTube Faces'."""

import json
from itertools import combinations

import numpy as np
from PIL import Image
from scipy.io import savemat

HEADER = "split number, pair number in split, first name, second name, is same:"


def miniature_pairs(folds=3, people=3, clips=3):
    pairs = []
    for fold in range(1, folds + 1):
        names = [f"Zoë_{fold}{person}/{clip}" for person in range(people) for clip in range(clips)]
        pairs += [(fold, a, b, int(a.split("/")[0] == b.split("/")[0])) for a, b in combinations(names, 2)]
    return pairs


def write_splits(folder, pairs):
    folder.mkdir(parents=True, exist_ok=True)
    lines = [f"{fold}, {number}, {a}, {b}, {same}" for number, (fold, a, b, same) in enumerate(pairs, 1)]
    (folder / "splits.txt").write_text("\n".join([HEADER, *lines]) + "\n", encoding="utf-8")


def make_clips(pairs, size=12, frames=(3, 7)):
    """By name, descriptors (a person, a pose effect and noise) and poses."""
    rng, people, clips = np.random.default_rng(0), {}, {}
    effect = rng.normal(size=(3, size)) / 40
    for name in sorted({name for pair in pairs for name in pair[1:3]}):
        person = people.setdefault(name.split("/")[0], rng.normal(size=size))
        pose = rng.normal(0, 15, 3) + rng.normal(0, 10, (rng.integers(*frames), 3))
        clips[name] = (3 + person + pose @ effect + rng.normal(0, 0.5, (len(pose), size)), pose)
    return clips


def as_images(features):
    blocks = (255 * (features[:, :9] / 6).clip(0, 1)).astype(np.uint8).reshape(-1, 3, 3)
    return np.stack([Image.fromarray(each).resize((40, 40), Image.Resampling.BICUBIC) for each in blocks])


def write_arrays(folder, pairs=None, keep=("features", "pose"), **replaced):
    pairs = pairs or miniature_pairs()
    write_splits(folder, pairs)
    clips = make_clips(pairs)
    features, pose = map(np.concatenate, zip(*clips.values(), strict=True))
    arrays = {"features": features, "pose": pose, "frames": as_images(features)}
    np.savez(folder / "faces.npz", **{name: arrays[name] for name in keep} | replaced)
    ends = np.cumsum([len(pose) for _, pose in clips.values()]).tolist()
    listed = {
        name: list(range(end - len(clips[name][1]), end)) for name, end in zip(clips, ends, strict=True)
    }
    (folder / "clips.json").write_text(json.dumps(listed))
    return folder


def write_youtube(folder, pairs=None, descriptors=True, images=False, boxes=True, **options):
    """Frames are numbered from 8, and stored in dictionary order (10, 11, 8, 9) with descriptors."""
    pairs = pairs or miniature_pairs()
    write_splits(folder, pairs)
    for clip, (features, pose) in make_clips(pairs, **options).items():
        person, number = clip.split("/")
        frames = sorted(range(8, 8 + len(pose)), key=str if descriptors else int)
        files = [f"aligned_detect_{number}.{frame}.jpg" for frame in frames]
        savemat(
            _prepared(folder / "headpose_DB" / f"headorient_apirun_{person}_{number}.mat"),
            {"headpose": pose.T},
        )
        if descriptors:
            variables = {"LBP": features.T, "CSLBP": features.T[:8], "FPLBP": features.T[3:]}
            variables["FILENAMES"] = np.array([f"{person}\\{number}\\{file}" for file in files], dtype=object)
            path = _prepared(folder / "descriptors_DB" / person / f"aligned_video_{number}.mat")
            savemat(path, {f"VID_DESCS_{name}": value for name, value in variables.items()})
        for file, image in zip(files, as_images(features), strict=True) if images else ():
            Image.fromarray(image).save(_prepared(folder / "aligned_images_DB" / clip / file))
        if boxes:
            with _prepared(folder / "frame_images_DB" / f"{person}.labeled_faces.txt").open(
                "a", encoding="utf-8"
            ) as listing:
                for frame, (yaw, pitch, _) in zip(frames, pose.astype(int), strict=True):
                    listing.write(
                        f"{person}\\{number}\\{number}.{frame}.jpg,0,{200 + yaw},90,{99 + pitch},80,0.0,1\n"
                    )
    return folder


def _prepared(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    return path
