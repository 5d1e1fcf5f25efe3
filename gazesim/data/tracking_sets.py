"""Annotated sequences, found in a folder as their data sets distribute them.

| Layout  | Known by                                                        |
|---------|-----------------------------------------------------------------|
| OTB     | groundtruth_rect.txt, or groundtruth_rect.1.txt and so on       |
| UAV123  | anno/UAV123/NAME.txt beside data_seq/UAV123/                    |
| LaSOT   | full_occlusion.txt or out_of_view.txt beside groundtruth.txt    |
| GOT-10k | cover.label, absence.label or meta_info.ini beside it           |
| VOT     | polygons in it, or a file named sequence or *.tag beside it     |
| plain   | any other groundtruth.txt, beside one video or a set of frames  |
"""

import re
from collections import Counter, deque
from collections.abc import Collection, Generator, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from natsort import natsorted, ns

from gazesim.data.annotations import read_flags, read_regions, upright_boxes
from gazesim.data.video import IMAGE_SUFFIXES, VIDEO_SUFFIXES, Video, VideoFrame, list_files
from gazesim.errors import InputError

# These toolkits are MATLAB's, where the top-left pixel is 1,1.
FIRST_PIXEL = {"OTB": 1, "UAV123": 1, "LaSOT": 1}
FRAME_FOLDERS = ("img", "color", "imgs", "images", "frames", ".")
# LaSOT's sequences lie deepest: ROOT/class/sequence.
MOST_DEPTH = 2
# The OTB sequences with boxes for only part of their frames: the first such frame from 0, and how many.
OTB_PARTS = {
    "david": (299, 471),
    "diving": (0, 215),
    "football1": (0, 74),
    "freeman3": (0, 460),
    "freeman4": (0, 283),
}
# Each later part of a UAV123 flight begins on the last frame of the one before, except these.
UAV123_STARTS = {"bird1_2": 774, "bird1_3": 1572, "uav1_3": 2472}


@dataclass(frozen=True)
class AnnotatedSequence:
    """One target's truth in T frames of `source`, from frame `start`. Coordinates count from 0."""

    name: str
    layout: str
    source: Path
    boxes: np.ndarray  # [T, 4]
    absent: np.ndarray  # [T], bool: the data set says that the target cannot be seen
    polygons: np.ndarray | None = None  # [T, 8], where the boxes stand for turned ones
    start: int = 0
    partial: bool = False  # whether the data set means the source to go on after the last box

    def frames(self) -> Generator[VideoFrame, None, None]:
        """The T frames. Fails if the source has more or fewer."""
        video, count = Video(self.source), 0
        stop = self.start + len(self.boxes)
        for count, frame in enumerate(video.frames(self.start, stop if self.partial else None), 1):
            if count <= len(self.boxes):
                yield frame
        self.check_count(count, video.damage)

    def check_count(self, frames: int, damage: str | None = None) -> None:
        """Refuse a source with that many `frames` from `start`, unless each has its box."""
        if frames < len(self.boxes) or (frames > len(self.boxes) and not self.partial):
            since = f" from frame {self.start}" * (self.start > 0)
            raise InputError(
                f"{self.name} has {len(self.boxes)} boxes for {frames} frames{since}. "
                + (damage or "Give one box a frame, with NaN where the target is absent.")
            )


def read_dataset(root: str | Path, names: Collection[str] | None = None) -> list[AnnotatedSequence]:
    """Every sequence in or below `root`, in order of name, or only those with these `names`."""
    root = Path(root)
    if not root.is_dir():
        raise InputError(f"There is no data set folder at {root}.")
    found = list(_read_uav123(root) if (root / "data_seq").is_dir() else _search(root.resolve(), MOST_DEPTH))
    if names is not None:
        if missing := sorted(set(names) - {sequence.name for sequence in found}):
            raise InputError(f"{root} lacks {len(missing)} of the sequences asked for, such as {missing[0]}.")
        found = [sequence for sequence in found if sequence.name in names]
    if not found:
        raise InputError(
            f"{root} holds no annotated sequence: a folder with groundtruth.txt and a video or frames, "
            "or OTB, VOT, GOT-10k, LaSOT or UAV123 as distributed."
        )
    if len(layouts := {sequence.layout for sequence in found}) > 1:
        if not layouts <= {"OTB", "VOT", "plain"}:
            raise InputError(f"{root} mixes {' and '.join(sorted(layouts))}, which are scored differently.")
        # A mixture has no toolkit of its own.
        found = [replace(sequence, layout="plain") for sequence in found]
    name, repeats = Counter(sequence.name for sequence in found).most_common(1)[0]
    if repeats > 1:
        raise InputError(
            f"{root} holds {repeats} sequences named {name}: evaluate its folders one at a time."
        )
    for sequence in found:
        if sequence.absent[0]:
            raise InputError(f"{sequence.name} has no box in its first frame, where tracking starts.")
        # A wrong count is refused now, not after an hour of tracking. A header's count needs confirming.
        if (video := Video(sequence.source)).images:
            sequence.check_count(max(len(video.images) - sequence.start, 0))
        elif video.expected_frames != len(sequence.boxes):
            deque(sequence.frames(), maxlen=0)
    return natsorted(found, key=lambda sequence: sequence.name, alg=ns.IGNORECASE)


def _search(folder: Path, depth: int) -> Iterator[AnnotatedSequence]:
    files = {path.name.lower(): path for path in sorted(folder.iterdir()) if not path.name.startswith(".")}
    otb = [path for name, path in files.items() if re.fullmatch(r"groundtruth_rect(\.\d+)?\.txt", name)]
    if otb:
        yield from _read_otb(folder, otb)
    elif "groundtruth.txt" in files:
        yield _read_folder(folder, files)
    elif depth:
        for path in files.values():
            if path.is_dir():
                yield from _search(path, depth - 1)


def _read_otb(folder: Path, files: list[Path]) -> Iterator[AnnotatedSequence]:
    # Human4's first target is an empty file.
    files = [path for path in files if path.read_bytes().strip()] or files
    source = _source(folder)
    start, count = OTB_PARTS.get(folder.name.lower(), (0, None))
    for path in files:
        name = folder.name + path.stem[len("groundtruth_rect") :] * (len(files) > 1)
        sequence = _sequence(name, "OTB", source, read_regions(path))
        # Some copies have dropped the frames without boxes already.
        if len(sequence.boxes) == count and len(Video(source).images) > count:
            sequence = replace(sequence, start=start, partial=True)
        yield sequence


def _read_folder(folder: Path, files: dict[str, Path]) -> AnnotatedSequence:
    regions, source = read_regions(files["groundtruth.txt"]), _source(folder)

    def flags(*names: str) -> list[np.ndarray]:
        return [read_flags(files[name], len(regions)) > 0 for name in names if name in files]

    if hidden := flags("full_occlusion.txt", "out_of_view.txt"):
        return _sequence(folder.name, "LaSOT", source, regions, *hidden)
    if {"cover.label", "absence.label", "meta_info.ini"} & set(files):
        # The toolkit goes by cover, where 0 is wholly hidden.
        hidden = [~visible for visible in flags("cover.label")] or flags("absence.label")
        return _sequence(folder.name, "GOT-10k", source, regions, *hidden)
    vot = regions.shape[1] == 8 or any(
        name == "sequence" or name.endswith((".tag", ".label")) for name in files
    )
    return _sequence(folder.name, "VOT" if vot else "plain", source, regions)


def _read_uav123(root: Path) -> Iterator[AnnotatedSequence]:
    flights = next((path for path in sorted((root / "data_seq").glob("UAV123*")) if path.is_dir()), None)
    if flights is None or flights.name != "UAV123":
        raise InputError(f"{root} has no data_seq/UAV123 folder. The version at 10 frames/s is not read.")
    last_frames: dict[str, int] = {}
    for path in list_files(root / "anno" / "UAV123", {".txt"}):
        name, regions = path.stem, read_regions(path)
        flight, _, part = name.rpartition("_")
        flight, part = (flight, part) if part.isdigit() else (name, "1")
        start = 0 if part == "1" else UAV123_STARTS.get(name, last_frames.get(f"{flight}_{int(part) - 1}"))
        if start is None:
            raise InputError(f"{path} needs the file of the part before it, which tells where it starts.")
        last_frames[name] = start + len(regions) - 1
        yield replace(_sequence(name, "UAV123", flights / flight, regions), start=start, partial=True)


def _sequence(
    name: str, layout: str, source: Path, regions: np.ndarray, *hidden: np.ndarray
) -> AnnotatedSequence:
    polygons = regions if regions.shape[1] == 8 else None
    boxes = regions if polygons is None else upright_boxes(polygons)
    empty = np.isnan(boxes).any(-1) | (boxes[:, 2:] <= 0).any(-1)
    boxes = boxes - FIRST_PIXEL.get(layout, 0) * np.array([1, 1, 0, 0])
    return AnnotatedSequence(name, layout, source, boxes, np.any([empty, *hidden], axis=0), polygons)


def _source(folder: Path) -> Path:
    """The sequence's frames or its video."""
    pictures = (folder / name for name in FRAME_FOLDERS if list_files(folder / name, IMAGE_SUFFIXES))
    frames, videos = next(pictures, None), list_files(folder, VIDEO_SUFFIXES)
    # A lone picture beside a video is its thumbnail, and a video beside many pictures is their preview.
    if frames is not None and (not videos or len(Video(frames).images) > 1):
        return frames
    videos = [path for path in videos if path.stem == "video"] or videos
    if len(videos) != 1:
        raise InputError(f"{folder} needs one video, or frames in img/, and has {len(videos)} videos.")
    return videos[0]
