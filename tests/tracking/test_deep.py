"""The preset `deep`, on a tiny random network, and once on the real one."""

import sys

import numpy as np
import pytest
import torch
from PIL import Image

from gazesim import InputError, Tracker, Video
from gazesim.appearance import Segmenter, segmenter
from gazesim.data import Masks
from gazesim.data.frames import Frames
from gazesim.data.scenes import balloons
from gazesim.data.windows import cut_each, cut_windows
from gazesim.gaze import Hedge
from gazesim.geometry import iou, to_boxes, to_poses
from gazesim.records import flatten, take_rows
from gazesim.tracking import Scheduler, Windows
from tests.layouts import write_frames

SCENE = balloons(12, 200, 120, targets=2)
FRAMES = list(SCENE)


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    from transformers import Sam2VideoConfig, Sam2VideoModel

    widths = [8, 16, 32, 64]
    backbone = {"hidden_size": 8, "embed_dim_per_stage": widths, "blocks_per_stage": [1, 1, 1, 1]}
    backbone |= {"model_type": "sam2_hiera_det_model"}
    backbone |= {"global_attention_blocks": [], "window_size_per_stage": [8, 4, 2, 2]}
    config = Sam2VideoConfig(
        vision_config={
            "model_type": "sam2_vision_model",
            "backbone_config": backbone,
            "backbone_channel_list": widths[::-1],
        },
        mask_decoder_config={"mlp_dim": 32},
        memory_attention_num_layers=1,
        memory_attention_feed_forward_hidden_size=32,
        memory_fuser_num_layers=1,
    )
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        Sam2VideoModel(config).save_pretrained(folder := tmp_path_factory.mktemp("sam"))
    return {"source": str(folder), "size": 64}


def follow(tiny, frames=FRAMES, **options):
    tracker = Tracker.preset("deep", segmenter=tiny, **options)
    tracker.init(frames[0], SCENE.boxes[0])
    for frame in frames[1:]:
        tracker.update(frame)
    return tracker


def test_a_window_is_cut_as_it_would_be_alone():
    frames, sides = Frames.shared(FRAMES[0], 4), torch.tensor([20.0, 100, 33, 70])[:, None]
    windows = to_poses(torch.cat([sides / 3, sides / 5, sides, sides], 1))
    alone = [cut_windows(FRAMES[0], own[None], 32) for own in windows]
    torch.testing.assert_close(cut_each(frames, windows, 32), torch.cat(alone), atol=1e-4, rtol=0)


@pytest.mark.cuda
def test_cuda_looks_and_repeats(tiny):
    first, second = (follow(tiny, device="cuda") for _ in range(2))
    assert first.state.sight.looks.tolist() == [11, 11] and first.result.masks.logits.is_cuda
    assert first.result.boxes.equal(second.result.boxes)


def test_masks_give_their_box_centre_angle_and_pixels():
    y, x = torch.meshgrid(torch.arange(0.5, 40), torch.arange(0.5, 40), indexing="ij")
    along, across = (x + y - 40) / 2**0.5, (y - x) / 2**0.5
    masks = Masks(
        8 * (1 - (along / 14) ** 2 - (across / 4) ** 2)[None], to_poses(torch.tensor([[-10.0, 20, 80, 80]]))
    )
    centre, angle = masks.moments()
    assert centre[0].tolist() == pytest.approx([30, 60], abs=0.1) and float(angle.rad2deg()) == pytest.approx(
        45, abs=1
    )
    assert masks.boxes()[0].tolist() == pytest.approx([9.4, 39.4, 41.2, 41.2], abs=2)
    assert int(masks.paint(100, 100).sum()) == pytest.approx(np.pi * 28 * 8, rel=0.05)


def test_a_gaze_zooms_from_close_to_the_whole_frame_and_moves_along_the_path():
    gazes, box = torch.tensor([[0, -1.0], [0, 0], [0, 1], [-1, 0]]), torch.tensor([[300.0, 200, 40, 40]] * 4)
    windows = to_boxes(Windows()(gazes, box, torch.tensor([[310.0, 220]]), torch.tensor([[640, 360]] * 4)))
    assert windows[:3, 2].tolist() == pytest.approx([68, 112, 640]) and windows[2, 3] == pytest.approx(
        360, abs=0.01
    )
    assert float(windows[1, 0] - windows[3, 0]) == pytest.approx(10, abs=0.01)


def test_a_search_widens_to_the_whole_frame_and_starts_again():
    box, size = torch.tensor([[300.0, 160, 40, 40]] * 5), torch.tensor([[640, 360]] * 5)
    widths = to_boxes(Windows(widening=1.5).searching(torch.arange(5), box, size))[:, 2]
    assert widths.tolist() == pytest.approx([112, 168, 252, 640, 112], abs=0.01)


def test_looks_stay_within_the_budget_and_go_where_the_need_is():
    need, saved, looks = torch.zeros(2), torch.zeros(2), torch.zeros(2)
    for _ in range(200):
        need = need + torch.tensor([0.02, 0.6])
        chosen, saved = Scheduler()(need, saved + 0.2, torch.ones(2, 2, dtype=torch.bool), 1)
        need, looks = need * ~chosen, looks + chosen
    assert 70 <= looks.sum() <= 80 and looks[1] > 4 * looks[0] > 0


@pytest.mark.parametrize("options", [{}, {"budget": 0.3}, {"policy": Hedge(side=2)}])
def test_memory_has_a_fixed_size_and_a_saved_run_goes_on_alike(tiny, tmp_path, options):
    early, whole = follow(tiny, FRAMES[:6], **options), follow(tiny, **options)
    assert [own.shape for own in flatten(early.state).values()] == [
        own.shape for own in flatten(whole.state).values()
    ]
    assert 0 < whole.state.sight.looks.sum() <= 2 * 11 * options.get("budget", 1)
    early.save(tmp_path / "state")
    (resumed := Tracker.preset("deep", segmenter=tiny)).load(tmp_path / "state")
    assert [resumed.update(frame) for frame in FRAMES[6:]][-1].boxes.equal(whole.result.boxes)
    assert (tmp_path / "state").stat().st_size < 5e6


def test_a_batch_of_looks_equals_one_by_one(tiny):
    model, frames = Segmenter(**tiny), Frames.shared(FRAMES[0], 2)
    windows = to_poses(SCENE.boxes[0]) + torch.tensor([0, 0, 1, 1, 0])
    first = model.prompt(frames, windows, torch.tensor([[[-0.4, -0.4], [0.4, 0.4]]] * 2))
    memories, one = model.first_memories(first, torch.tensor([0, 2])), slice(1, 2)
    both, alone = (
        model(frames, windows, memories),
        model(frames.take(one), windows[one], take_rows(memories, one)),
    )
    assert (both.masks[one] - alone.masks).norm() <= 0.05 * alone.masks.norm()


def test_track_exports_masks(cli, tiny, tmp_path):
    write_frames(clip := tmp_path / "clip", FRAMES[:4])
    command = ["track", clip, "--box", "40,40,30,30", "--export", "masks", "--out", tmp_path / "out"]
    assert "needs tracker=deep" in cli(*command)[2]
    assert cli(*command, "tracker=deep", *(f"tracker.segmenter.{key}={tiny[key]}" for key in tiny))[0] == 0
    masks = [np.array(Image.open(path)) for path in sorted(tmp_path.glob("out/masks/*.png"))]
    assert len(masks) == 4 and masks[0].shape == (120, 200) and set(np.unique(masks)) <= {0, 1}


def test_without_the_extra_or_the_weights_one_message_says_what_to_do(monkeypatch, tmp_path):
    def offline(*_, **__):
        raise ConnectionError

    monkeypatch.setenv("GAZESIM_MODELS", str(tmp_path))
    monkeypatch.setattr("huggingface_hub.hf_hub_download", offline)
    segmenter._download.cache_clear()
    with pytest.raises(InputError, match="set GAZESIM_MODELS"):
        Tracker.preset("deep").init(FRAMES[0], SCENE.boxes[0])
    monkeypatch.setitem(sys.modules, "transformers", None)
    with pytest.raises(InputError, match=r"gazesim\[deep\]"):
        Tracker.preset("deep")


def test_a_box_on_a_face_stays_on_the_face(real_data):
    try:
        segmenter.find_weights()
    except InputError as error:
        pytest.skip(str(error))
    truth = torch.from_numpy(np.loadtxt(real_data / "tracking/David/groundtruth.txt", delimiter=",")).float()
    tracker = Tracker.preset("deep")
    for frame in Video(real_data / "tracking/David/video.mp4").frames(stop=21, step=3):
        result = tracker.update(frame.pixels) if frame.index else tracker.init(frame.pixels, truth[0])
    assert iou(result.boxes, truth[18]) > 0.65
    assert 0.5 < result.masks.paint(320, 240).sum() / truth[18, 2:].prod() < 1.2
