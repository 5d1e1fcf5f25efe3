import pytest
import torch

from benchmarks.clip_peers import exact_matches
from benchmarks.svm_problems import generated_clips
from gazesim.similarity import Background, Clips

LENGTHS = [1, 9, 30, 120]


def test_matching_takes_first_neighbours_then_second_without_repeats():
    background = Background([[float(at)] for at in range(10)])
    clips = Clips.of([[[2.1], [2.2], [7.4]]])
    assert background.match(clips, 5).tolist() == [[2, 7, 3, 8, 1]]
    assert sorted(background.match(clips, 250)[0].tolist()) == list(range(10))


def frames(kind, lengths, seed):
    if kind == "isotropic":
        return 50 + torch.randn(sum(lengths), 300, generator=torch.Generator().manual_seed(seed))
    return generated_clips(lengths, {"clips": 400, "narrow": 16}[kind], seed)[0]


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
@pytest.mark.parametrize("kind", ["clips", "isotropic", "narrow"])
def test_the_shortlist_finds_what_an_exact_search_does(kind, device):
    table, clips = frames(kind, [40] * 75, 1), Clips(frames(kind, LENGTHS, 0), torch.tensor(LENGTHS))
    found = Background(table.to(device)).match(clips.to(device), 60).tolist()
    exact = [
        exact_matches(own.double().numpy(), table.double().numpy(), 60)
        for own in clips.features.split(LENGTHS)
    ]
    assert all(len(set(own)) == 60 for own in found)
    assert sum(len(set(own) & set(other)) for own, other in zip(found, exact, strict=True)) >= 0.99 * 240


def test_a_background_of_copies_still_gives_distinct_rows():
    found = Background(torch.ones(700, 300)).match(Clips.of([torch.zeros(3, 300)]), 20)
    assert len(found.unique()) == 20
