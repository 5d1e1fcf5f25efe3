import struct
from pathlib import Path

import av
import numpy as np
import pytest
from PIL import Image

from gazesim.data import frames as frames_module
from gazesim.data.video import Video
from gazesim.data.video import reader as video_module
from gazesim.data.video.writer import write_video
from gazesim.errors import InputError
from tests.videos import cut, encode, number_of, numbered

FORMS = [
    ("a.mp4", "libx264", "yuv420p"),
    ("a.mov", "mjpeg", "yuvj420p"),
    ("a.mkv", "libx264", "yuv420p10le"),
    ("grey.mkv", "ffv1", "gray"),
    ("a.webm", "libvpx-vp9", "yuv420p"),
    ("a.avi", "mpeg4", "yuv420p"),
    ("reordered.avi", "libx264", "yuv420p"),
    ("a.mpg", "mpeg2video", "yuv420p"),
    ("a.ts", "libx264", "yuv420p"),
    ("raw.h264", "libx264", "yuv420p"),
    ("a.gif", "gif", "gray"),
]


def noisy(count):
    return np.random.default_rng(0).integers(0, 255, (count, 48, 64, 3), np.uint8)


@pytest.mark.parametrize(("name", "codec", "pixels"), FORMS)
def test_every_frame_arrives_in_order_with_its_time(tmp_path, name, codec, pixels):
    video = Video(encode(tmp_path / name, numbered(20), codec, pixels))
    frames = list(video)
    assert [frame.index for frame in frames] == list(range(20))
    assert [number_of(frame.pixels) for frame in frames] == pytest.approx(range(20), abs=1)
    assert [frame.time for frame in frames] == pytest.approx(np.arange(20) / 25, abs=1e-3)
    assert frames[0].pixels.shape == (48, 64, 3)
    assert video.damage is None


@pytest.mark.parametrize("degrees", [0, 90, 180, -90])
@pytest.mark.parametrize("mirrored", [False, True])
def test_a_rotation_flag_is_applied(tmp_path, degrees, mirrored):
    stored = numbered(2)
    shown = np.rot90(stored[0], degrees // 90)[:, :: -1 if mirrored else 1]
    pixels = Video(encode(tmp_path / "phone.mp4", stored, turn=(degrees, mirrored))).frame().pixels.numpy()
    assert pixels.shape == shown.shape
    assert np.abs(pixels.astype(int) - shown).mean() < 3


def test_an_exif_turn_is_applied(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(numbered(1)[0]).save(tmp_path / "photo.jpg", exif=exif)
    (frame,) = Video(tmp_path / "photo.jpg")
    assert frame.pixels.shape == (64, 48, 3)
    assert frame.pixels[2, -2].min() > 240


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv"])
def test_a_varying_frame_rate_keeps_its_times_through_reading_and_writing(tmp_path, name):
    times = [0, 40, 50, 300, 310, 1000, 1040]
    video = Video(encode(tmp_path / name, numbered(7), times=times))
    with write_video(tmp_path / "out.mp4", video.rate) as write:
        for frame in video:
            write(frame.pixels, frame.time)
    assert video.damage is None
    for source in (video, Video(tmp_path / "out.mp4")):
        assert [1000 * frame.time for frame in source] == pytest.approx(times, abs=0.1)


@pytest.mark.parametrize("stated", [5, 500, 2**30])
def test_a_wrong_frame_count_in_the_header_loses_nothing(tmp_path, stated):
    path = encode(tmp_path / "a.avi", numbered(20), "mjpeg", "yuvj420p")
    content = bytearray(path.read_bytes())
    struct.pack_into("<I", content, content.index(b"strh") + 40, stated)
    path.write_bytes(content)
    assert [number_of(frame.pixels) for frame in Video(path)] == list(range(20))


@pytest.mark.parametrize(
    ("name", "codec", "options"),
    [("a.mkv", "libx264", {}), ("a.avi", "mpeg4", {}), ("a.mp4", "libx264", {"movflags": "faststart"})],
)
def test_a_truncated_video_keeps_its_frames_and_says_where_it_broke_off(tmp_path, name, codec, options):
    video = Video(cut(encode(tmp_path / name, noisy(60), codec, options=options), 0.6))
    count = len(list(video))
    assert 15 < count < 50
    assert f"breaks off after frame {count - 1}" in video.damage


def test_tags_that_are_not_utf_8_do_no_harm(tmp_path):
    path = encode(tmp_path / "a.mp4", numbered(5))
    assert b"VideoHandler" in path.read_bytes()
    path.write_bytes(path.read_bytes().replace(b"VideoHandler", "VidéoHändler".encode("latin-1")))
    assert len(list(Video(path))) == 5


def test_sound_that_outlasts_the_pictures_is_no_damage(tmp_path):
    video = Video(encode(tmp_path / "a.mkv", numbered(10), sound=2))
    assert len(list(video)) == 10
    assert video.damage is None


def test_a_folder_is_read_in_natural_order_without_other_files(tmp_path):
    for name, pixels in zip(["1.jpg", "2.JPG", "3.png", "10.jpg"], numbered(4), strict=True):
        Image.fromarray(pixels).save(tmp_path / name)
    for name in ["notes.txt", ".DS_Store", "._1.jpg"]:
        (tmp_path / name).write_text("no picture")
    (tmp_path / "thumbnails.png").mkdir()
    assert [(number_of(frame.pixels), frame.time) for frame in Video(tmp_path, rate=2)] == [
        (number, number / 2) for number in range(4)
    ]


@pytest.mark.parametrize("name", ["stack.tif", "animated.png", "animated.webp"])
def test_every_page_of_an_image_file_is_a_frame(tmp_path, name):
    first, *rest = map(Image.fromarray, numbered(5))
    first.save(tmp_path / name, save_all=True, append_images=rest, lossless=True)
    assert [number_of(frame.pixels) for frame in Video(tmp_path / name).frames(1)] == [1, 2, 3, 4]


def test_a_damaged_image_ends_a_folder_with_a_message(tmp_path):
    for number, pixels in enumerate(noisy(4)):
        Image.fromarray(pixels).save(tmp_path / f"{number}.png")
    cut(tmp_path / "2.png", 0.5)
    video = Video(tmp_path)
    assert len(list(video)) == 2
    assert "after frame 1" in video.damage and "2.png" in video.damage


@pytest.mark.parametrize("name", ["cam12:30.mp4", "a b,c=[1] (é).mp4", "100%d.mp4", "-x.mp4"])
def test_awkward_relative_names_work(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    with write_video(name) as write:
        write(numbered(1)[0])
    assert len(list(Video(name))) == 1


def test_a_range_of_frames(tmp_path):
    video = Video(encode(tmp_path / "a.mp4", numbered(20)))
    assert [(frame.index, number_of(frame.pixels)) for frame in video.frames(5, 12, 3)] == [
        (5, 5),
        (8, 8),
        (11, 11),
    ]
    with pytest.raises(InputError, match="frames 0 to 19, so there is no frame 20"):
        video.frame(20)


@pytest.mark.parametrize(
    "name", ["notes.txt", "notes.mp4", "notes.jpg", "empty.avi", "cut.mp4", "gone.mp4", "folder"]
)
def test_what_is_no_video_gets_a_message_that_names_it(tmp_path, name):
    for text in ["notes.txt", "notes.mp4", "notes.jpg"]:
        (tmp_path / text).write_text("Some words.\n" * 500)
    (tmp_path / "empty.avi").touch()
    (tmp_path / "folder").mkdir()
    cut(encode(tmp_path / "cut.mp4", noisy(5)), 0.5)
    with pytest.raises(InputError, match=name):
        list(Video(tmp_path / name))


def test_limits_are_checked_before_decoding(tmp_path, monkeypatch):
    path = encode(tmp_path / "a.mp4", numbered(20))
    monkeypatch.setattr(video_module, "MAX_FRAMES", 19)
    with pytest.raises(InputError, match="over 19 frames"):
        Video(path)
    monkeypatch.setattr(frames_module, "MAX_FRAME_SIDE", 63)
    with pytest.raises(InputError, match="64x48"):
        Video(path)


def test_written_video_is_what_browsers_play_and_keeps_its_colours(tmp_path):
    colour = np.full((33, 47, 3), (200, 40, 90), np.uint8)
    with write_video(tmp_path / "a.mp4") as write:
        write(colour)
    with av.open(str(tmp_path / "a.mp4")) as container:
        codec = container.streams.video[0].codec_context
        assert (codec.name, codec.pix_fmt, codec.width, codec.height) == ("h264", "yuv420p", 48, 34)
    content = (tmp_path / "a.mp4").read_bytes()
    assert content.index(b"moov") < content.index(b"mdat")
    assert np.abs(Video(tmp_path / "a.mp4").frame().pixels.numpy()[:33, :47].astype(int) - colour).max() <= 4


def test_the_sound_of_the_written_range_is_kept(tmp_path):
    video = Video(encode(tmp_path / "a.mkv", numbered(50), sound=2))
    with write_video(tmp_path / "b.mp4", video.rate, sound_from=video.path) as write:
        for frame in video.frames(10, 35):
            write(frame.pixels, frame.time)
    with av.open(str(tmp_path / "b.mp4")) as container:
        sound = np.concatenate([piece.to_ndarray()[0] for piece in container.decode(audio=0)])
    assert len(sound) / 48_000 == pytest.approx(1, abs=0.15)
    assert sound.std() > 0.1


def test_an_interrupted_write_leaves_the_earlier_file(tmp_path):
    path = tmp_path / "a.mp4"
    path.write_bytes(b"earlier")
    with pytest.raises(KeyboardInterrupt), write_video(path) as write:
        write(numbered(1)[0])
        raise KeyboardInterrupt
    assert [(file, file.read_bytes()) for file in Path(tmp_path).iterdir()] == [(path, b"earlier")]
