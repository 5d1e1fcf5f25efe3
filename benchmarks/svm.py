"""The batched SVM beside libsvm, forward and backward, on easy and hard problems."""

from argparse import Namespace
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import torch
from sklearn.svm import LinearSVC
from torch import Tensor

from benchmarks.clip_peers import libsvm_minus_model, libsvm_model
from benchmarks.harness import Row, main, rate
from benchmarks.svm_problems import clip_problems, gaussian_problems
from gazesim.data.face_sets.arrays import FaceArrays
from gazesim.faces.lbp import LBP
from gazesim.svm import fit_svm, fit_svm_minus

UNIT, REPEATS = "problems/s", 7
CPU = torch.device("cpu")


def real_problems(folder: Path, batch: int) -> tuple[Tensor, Tensor]:
    """LBP of Pointing'04: one person's 110 photographs against 320 of other people's."""
    arrays, generator = FaceArrays(folder).arrays, torch.Generator().manual_seed(0)
    features, subject = LBP()(torch.from_numpy(arrays["frames"])), torch.from_numpy(arrays["subject"])
    own = subject == subject.unique().repeat(batch)[:batch, None]
    rows = (own + torch.rand(own.shape, generator=generator)).topk(430).indices
    return features[rows], torch.where(own.gather(1, rows), 1.0, -1.0)


def cases(options: Namespace) -> Iterator[tuple[str, Callable[[], tuple[Tensor, ...]], int]]:
    """Each case's name, its problems, and how many of them libsvm solves: about half a second's worth."""
    batch = 16 if options.quick and options.device.type == "cpu" else 64
    gaussians = partial(gaussian_problems, batch)
    yield "430 x 1770, clips", partial(clip_problems, batch), 64
    if options.data and (folder := options.data / "faces" / "pointing04").is_dir():
        yield "430 x 1770, real LBP", partial(real_problems, folder, batch), 30
    yield "430 x 1770, Gaussian", partial(gaussians, 430, 1770, 6.0), 16
    yield "430 x 3, separable", partial(gaussians, 430, 3, 8.0), 256
    yield "430 x 3, overlapping", partial(gaussians, 430, 3, 1.5), 256
    yield "430 x 128, separable", partial(gaussians, 430, 128, 8.0), 256
    yield "430 x 128, barely separable", partial(gaussians, 430, 128, 3.0), 96
    yield "430 x 128, overlapping", partial(gaussians, 430, 128, 1.5), 8
    yield "50 x 512", partial(gaussians, 50, 512, 4.0), 256
    yield "6,250 x 1770, a long clip", partial(clip_problems, 2 if options.quick else 4, 6000), 2


def measure(options: Namespace) -> Iterator[Row]:
    for case, make, peer_count in cases(options):
        yield from _compare(
            case, make(), peer_count // 4 + 1 if options.quick else peer_count, options.device
        )
    if not options.quick:
        # libsvm takes minutes here. With the hinge loss, liblinear solves nearly the same problem.
        x, y = gaussian_problems(1, 20_000, 100, 3.0)
        fit = partial(fit_svm, x.to(options.device), y.to(options.device))
        yield rate("20,000 x 100", "gazesim", fit, 1, UNIT, options.device)
        for loss in ("hinge", "squared_hinge"):
            fit = partial(LinearSVC(loss=loss).fit, x[0].double().numpy(), y[0].numpy())
            yield rate("20,000 x 100", f"LinearSVC, {loss}", fit, 1, UNIT, CPU, peer=loss == "hinge")


def _compare(case: str, problems: tuple[Tensor, ...], peer_count: int, device: torch.device) -> Iterator[Row]:
    # libsvm works in float64, so it is spared the conversion.
    arrays = [each[:peer_count].double().numpy() for each in problems]
    count, solved = len(arrays[0]), {}
    x, y, *pose = (each.to(device) for each in problems)

    def ours(method: str, work: Callable[[], object], name: str = case) -> Row:
        return rate(name, method, work, len(x), UNIT, device, REPEATS)

    def peer(name: str, solve: Callable[..., tuple], *inputs: object) -> Row:
        return rate(
            name,
            "libsvm",
            lambda: solved.update({name: list(map(solve, *inputs))}),
            count,
            UNIT,
            CPU,
            REPEATS,
            peer=True,
        )

    def with_backward() -> None:
        leaf = x.detach().requires_grad_()
        fit_svm(leaf, y).weight.square().sum().backward()

    yield peer(case, libsvm_model, *arrays[:2])
    model = fit_svm(x[:count], y[:count])
    expected = torch.stack([torch.tensor(weight) for weight, _ in solved[case]])
    row = ours("gazesim", lambda: fit_svm(x, y))
    errors = (model.weight.cpu() - expected).norm(dim=1) / expected.norm(dim=1)
    row.notes = {"weights differ by": float(errors.max()), "support": float((model.dual > 0).sum() / count)}
    yield row
    if case in ("430 x 1770, clips", "430 x 128, separable"):
        yield ours("gazesim, with backward", with_backward)
    if pose and x.shape[1] == 430:
        yield peer(f"{case}, SVM-minus", libsvm_minus_model, *arrays)
        yield ours("gazesim", lambda: fit_svm_minus(x, y, *pose), f"{case}, SVM-minus")


if __name__ == "__main__":
    main(measure)
