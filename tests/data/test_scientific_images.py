"""Counts of more than 8 bits, microscopes' stacks, phones' photographs, and videos that change on the way."""

import av
import imagecodecs
import numpy as np
import pytest
import tifffile
import torch
from PIL import Image

from gazesim import InputError, Tracker, Video
from gazesim.data.frames import as_frame
from gazesim.data.scenes import balloons
from gazesim.geometry import iou
from tests.face_scenes import puppet_reader, stage
from tests.videos import cut, encode

SCENE = balloons(12, 160, 120, targets=1)
GREY = np.stack([frame.numpy()[..., 1] for frame in SCENE])
GREY[:, :4, :4], GREY[:, :4, 4:8] = 0, 255
COUNTS = {
    "10 bits": GREY.astype("uint16") * 4,
    "12 bits, big-endian": (GREY.astype("uint16") * 16).astype(">u2"),
    "thermal": GREY.astype("uint16") * 3 + 29_000,
    "signed": GREY.astype("int16") * 8 - 1000,
    "32 bits": GREY.astype("int32") * 4096,
}


def frames_of(path):
    return np.stack([frame.pixels.numpy() for frame in Video(path)])


def is_like(frames, expected=GREY):
    """Equal but for one gain and one offset, which leave most of the range."""
    ours, theirs = frames[..., 0].ravel(), expected.ravel()
    return np.corrcoef(ours, theirs)[0, 1] > 0.999 and np.ptp(ours) > 0.7 * np.ptp(theirs)


def track(frames, **options):
    tracker = Tracker(**options)
    tracker.init(frames[0], SCENE.boxes[0])
    return [tracker.update(frame) for frame in frames[1:]][-1].boxes


@pytest.mark.parametrize("kind", COUNTS)
def test_counts_give_the_pictures_and_the_track_of_8_bits(tmp_path, kind):
    tifffile.imwrite(
        path := tmp_path / "stack.tif", COUNTS[kind], photometric="minisblack", compression="lzw"
    )
    assert is_like(frames_of(path))
    assert iou(track(COUNTS[kind]), track(GREY)) > 0.9


def test_ten_bits_are_exactly_eight_despite_a_hot_pixel():
    counts = COUNTS["10 bits"][0].copy()
    counts[50, 50] = 65535
    assert (as_frame(counts)[..., 0].numpy() != GREY[0]).sum() <= 1


@pytest.mark.parametrize("suffix", ["pgm", "png", "tif"])
def test_a_folder_that_fades_in_has_one_scaling(tmp_path, suffix):
    fading = (GREY * np.linspace(0, 1, len(GREY))[:, None, None]).astype("uint16")
    for index, frame in enumerate(fading):
        Image.fromarray(frame * 4).save(tmp_path / f"{index}.{suffix}")
    assert np.array_equal(frames_of(tmp_path)[..., 0], fading)


def test_temperatures_deep_colour_and_deep_video_are_scaled_too(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", GREY.astype("float32") / 50 + 20, photometric="minisblack")
    colour = COUNTS["10 bits"][0, ..., None].repeat(3, -1)
    (tmp_path / "b.png").write_bytes(imagecodecs.png_encode(colour))
    with av.open(str(tmp_path / "c.mkv"), "w") as output:
        stream = output.add_stream("ffv1", 25, width=160, height=120, pix_fmt="gray16le")
        for frame in (*(av.VideoFrame.from_ndarray(own, "gray16le") for own in COUNTS["thermal"]), None):
            output.mux(stream.encode(frame))
    assert is_like(frames_of(tmp_path / "a.tif")) and is_like(frames_of(tmp_path / "c.mkv"))
    assert is_like(frames_of(tmp_path / "b.png"), GREY[0])


def test_the_tracker_keeps_its_levels_and_says_when_the_first_frame_misled_it(tmp_path):
    tracker, counts = Tracker(), COUNTS["thermal"]
    tracker.init(counts[0], SCENE.boxes[0])
    tracker.save(tmp_path / "state")
    (resumed := Tracker()).load(tmp_path / "state")
    assert resumed.update(counts[1] + 40).boxes.equal(tracker.update(counts[1] + 40).boxes)
    with pytest.raises(InputError, match="levels="):
        tracker.update(counts[2] + 5000)
    assert track(COUNTS["10 bits"], levels=(0, 1024)).equal(track(GREY))


LAYOUTS = {
    "one description": (GREY, {"imagej": True, "truncate": True, "metadata": {"axes": "TYX"}}),
    "unnamed axis": (GREY, {"imagej": True}),
    "depth": (GREY, {"imagej": True, "metadata": {"axes": "ZYX"}}),
    "channels": (np.stack([GREY, 255 - GREY], 1), {"imagej": True, "metadata": {"axes": "TCYX"}}),
    "hyperstack": (
        np.stack([np.stack([GREY // 2, GREY], 1)] * 3, 2),
        {"imagej": True, "metadata": {"axes": "TZCYX"}},
    ),
    "OME": (np.stack([GREY, GREY // 2]), {"ome": True, "compression": "zlib", "metadata": {"axes": "CTYX"}}),
    "planar": (np.stack([GREY] * 3, 1), {"photometric": "rgb", "planarconfig": "separate"}),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_time_point_of_a_stack_comes_once_and_in_order(tmp_path, layout):
    tifffile.imwrite(tmp_path / "stack.tif", LAYOUTS[layout][0], **LAYOUTS[layout][1])
    assert np.array_equal(frames_of(tmp_path / "stack.tif")[..., 0], GREY)


def test_a_folder_of_stacks_and_appended_pages_serve_the_face_commands_too(tmp_path):
    for index, people in enumerate([(1, 2, 2), (2, 1)]):
        for person in people:
            tifffile.imwrite(
                tmp_path / f"{index}.tif", stage((person, 60, 30)).astype("uint16") * 4, append=True
            )
    assert len(frames_of(tmp_path)) == 5
    assert puppet_reader().read(tmp_path).frames.tolist() == [1, 2, 3]
    assert puppet_reader().read(tmp_path / "0.tif").frames.tolist() == [1, 2]


@pytest.mark.parametrize("options", [{"imagej": True}, {"compression": "zlib", "photometric": "minisblack"}])
def test_a_stack_that_is_cut_short_says_so(tmp_path, options):
    tifffile.imwrite(path := tmp_path / "stack.tif", GREY, **options)
    cut(path, 0.6)
    frames = list(video := Video(path))
    assert 0 < len(frames) < len(GREY) and "stack.tif" in video.damage


def test_a_stack_whose_axes_are_not_named_is_refused(tmp_path):
    tifffile.imwrite(tmp_path / "stack.tif", np.stack([GREY, GREY], 1), photometric="minisblack")
    with pytest.raises(InputError, match="hyperstack"):
        Video(tmp_path / "stack.tif")


def test_avif_is_read_whole_in_a_folder_and_named_under_another_ending(tmp_path):
    Image.fromarray(GREY[0]).save(tmp_path / "0.avif", quality=100)
    assert np.abs(frames_of(tmp_path)[0, ..., 0] - GREY[0].astype(int)).mean() < 2
    with pytest.raises(InputError, match="HEIC or AVIF"):
        Video((tmp_path / "0.avif").rename(tmp_path / "photo.mp4"))


@pytest.mark.parametrize(("size", "count"), [((80, 60), 12), ((120, 120), 6)])
def test_a_new_size_is_scaled_and_a_new_shape_ends_the_video(tmp_path, size, count):
    frames = np.stack([frame.numpy() for frame in SCENE])
    encode(tmp_path / "a.ts", frames[:6])
    encode(tmp_path / "b.ts", np.stack([Image.fromarray(frame).resize(size) for frame in frames[6:]]))
    (path := tmp_path / "both.ts").write_bytes(
        (tmp_path / "a.ts").read_bytes() + (tmp_path / "b.ts").read_bytes()
    )
    video = Video(path)
    read = torch.stack([frame.pixels for frame in video])
    assert len(read) == count and np.abs(read.numpy() - frames[:count].astype(int)).mean() < 12
    assert count == 12 or "from 160x120 to 120x120" in video.damage


def test_high_definition_without_a_tag_is_bt709(tmp_path):
    red = av.VideoFrame.from_ndarray(np.full((720, 1280, 3), (200, 30, 30), "uint8"), "rgb24")
    planes = red.reformat(format="yuv420p", dst_colorspace="ITU709").to_ndarray()
    with av.open(str(tmp_path / "v.mp4"), "w") as output:
        stream = output.add_stream("libx264", 25, width=1280, height=720)
        for frame in (av.VideoFrame.from_ndarray(planes, "yuv420p"), None):
            output.mux(stream.encode(frame))
    assert frames_of(tmp_path / "v.mp4")[0, 9, 9].tolist() == pytest.approx([200, 30, 30], abs=4)
