"""The SVM as the last layer of a network."""

import torch
from torch import Tensor, nn

from gazesim.errors import InputError
from gazesim.svm.fit import fit_svm, fit_svm_minus


class SVMLayer(nn.Module):
    """One-against-rest SVMs, solved exactly on each minibatch, with gradients through the solution.

    Given a nuisance they are SVM-minus classifiers. Like batch normalisation, the layer keeps a running
    average of what it fitted, with `momentum` as the newest minibatch's share, and uses that in `eval()`. It
    also stands in for any class that a minibatch lacks. `cost` and the lambdas may be `nn.Parameter`s.
    `categorical` is `fit_svm_minus`'s.
    """

    weight: Tensor  # the stored classifier [K, D]
    bias: Tensor  # [K]
    fitted: Tensor  # which classes it has seen [K]

    def __init__(
        self,
        features: int,
        classes: int,
        cost: float | Tensor = 1.0,
        lambda_pos: float | Tensor = 1.0,
        lambda_neg: float | Tensor = 1.0,
        momentum: float = 0.1,
        categorical: bool | None = None,
    ) -> None:
        super().__init__()
        if classes < 2 or not 0 <= momentum <= 1:
            raise InputError(
                f"SVMLayer needs two or more classes and a momentum from 0 to 1: got {classes}, {momentum}."
            )
        self.cost, self.lambda_pos, self.lambda_neg, self.momentum = cost, lambda_pos, lambda_neg, momentum
        self.categorical = categorical
        self.register_buffer("weight", torch.zeros(classes, features))
        # Until a class has been seen, everything is on the far side of its margin.
        self.register_buffer("bias", -torch.ones(classes))
        self.register_buffer("fitted", torch.zeros(classes, dtype=torch.bool))

    def forward(
        self,
        x: Tensor,
        labels: Tensor | None = None,
        privileged: Tensor | None = None,
        queries: Tensor | None = None,
    ) -> Tensor:
        """Decision values [M, K] of `queries` [M, D], or else of `x` [N, D], in float32 or float64.

        In training they come from classifiers fitted to `x` and its `labels` [N], from 0 to K - 1, with the
        optional nuisance `privileged`: [N, P], or integer categories [N]. In `eval()` only the rows are used.

        With a leading axis on all, each of E few-shot episodes gets classifiers of its own, in either mode,
        and none is stored. Every episode needs all K classes.
        """
        rows = x if queries is None else queries
        dtype = torch.promote_types(rows.dtype, torch.float32)
        if x.ndim == 3 and labels is not None:
            weight, bias = self._solve_episodes(x, labels, privileged)
        elif self.training:
            if labels is None:
                raise InputError(
                    "SVMLayer needs labels in training. Call eval() to use the stored classifier."
                )
            weight, bias = self._solve(x, labels, privileged, self.momentum)
        else:
            weight, bias = self._stored()
        with torch.autocast(rows.device.type, enabled=False):
            return rows.to(dtype) @ weight.to(dtype).mT + bias.to(dtype).unsqueeze(-2)

    @torch.no_grad()
    def fit(self, x: Tensor, labels: Tensor, privileged: Tensor | None = None) -> "SVMLayer":
        """Replace the stored classifier by one fitted to these rows, such as the whole training set."""
        if len(labels.unique()) < 2:
            raise InputError("SVMLayer.fit needs rows of two or more classes.")
        self._solve(x, labels, privileged, momentum=1)
        absent = ~torch.isin(torch.arange(len(self.bias), device=labels.device), labels)
        self.weight[absent], self.bias[absent], self.fitted[absent] = 0, -1, False
        return self

    def extra_repr(self) -> str:
        return f"features={self.weight.shape[1]}, classes={len(self.weight)}"

    # The solver's loops depend on its data. Leaving them out whole costs a compiled model one graph break.
    @torch.compiler.disable
    def _stored(self) -> tuple[Tensor, Tensor]:
        if not self.fitted.any():
            raise InputError("SVMLayer has no stored classifier yet: train it, or call its fit().")
        return self.weight, self.bias

    @torch.compiler.disable
    def _solve_episodes(self, x: Tensor, labels: Tensor, privileged: Tensor | None) -> tuple[Tensor, Tensor]:
        classes, features = self.weight.shape
        members = labels.unsqueeze(-2) == torch.arange(classes, device=labels.device)[:, None]
        if (
            x.shape[2] != features
            or labels.shape != x.shape[:2]
            or not (members.any(1).all() and members.any(2).all())
        ):
            raise InputError(
                f"Episodes are x [E, N, {features}] and labels [E, N], "
                f"with each of 0 to {classes - 1} in every one."
            )
        rows, y = x.repeat_interleave(classes, 0), torch.where(members.flatten(0, 1), 1, -1)
        cost, *lambdas = (
            each.repeat(len(x)) if isinstance(each, Tensor) and each.shape == (classes,) else each
            for each in (self.cost, self.lambda_pos, self.lambda_neg)
        )
        if privileged is None:
            model = fit_svm(rows, y, cost)
        else:
            nuisance = privileged.repeat_interleave(classes, 0)
            model = fit_svm_minus(
                rows, y, nuisance, lambdas[0], lambdas[1], cost, categorical=self.categorical
            )
        return model.weight.unflatten(0, (-1, classes)), model.bias.view(-1, classes)

    @torch.compiler.disable
    def _solve(
        self, x: Tensor, labels: Tensor, privileged: Tensor | None, momentum: float
    ) -> tuple[Tensor, Tensor]:
        classes, features = self.weight.shape
        if x.shape[1:] != (features,) or labels.shape != x.shape[:1]:
            raise InputError(
                f"SVMLayer takes x [N, {features}] and labels [N], "
                f"not {list(x.shape)} and {list(labels.shape)}."
            )
        members = labels == torch.arange(classes, device=labels.device)[:, None]
        if not members.any(0).all():
            raise InputError(f"labels must be whole numbers from 0 to {classes - 1}.")
        present = (members.any(1) & ~members.all(1)).nonzero()[:, 0]
        dtype = torch.promote_types(x.dtype, torch.float32)
        weight, bias = self.weight.to(dtype, copy=True), self.bias.to(dtype, copy=True)
        if not len(present):
            return weight, bias

        y, no_rows = torch.where(members[present], 1, -1), x.new_empty(len(present), 0, features)
        cost, *lambdas = (
            each[present] if isinstance(each, Tensor) and each.shape == (classes,) else each
            for each in (self.cost, self.lambda_pos, self.lambda_neg)
        )
        if privileged is None:
            model = fit_svm(no_rows, y, cost, shared=x)
        else:
            none = privileged.new_empty(len(present), 0, *privileged.shape[1:])
            model = fit_svm_minus(
                no_rows,
                y,
                none,
                lambdas[0],
                lambdas[1],
                cost,
                shared=x,
                shared_privileged=privileged,
                categorical=self.categorical,
            )
        with torch.no_grad():
            share = torch.where(self.fitted[present], momentum, 1).to(dtype)
            self.weight[present] = weight[present].lerp(model.weight, share[:, None]).to(self.weight.dtype)
            self.bias[present] = bias[present].lerp(model.bias, share).to(self.bias.dtype)
            self.fitted[present] = True
        return weight.index_copy(0, present, model.weight), bias.index_copy(0, present, model.bias)
