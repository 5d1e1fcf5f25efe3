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
        """
        if self.training:
            if labels is None:
                raise InputError(
                    "SVMLayer needs labels in training. Call eval() to use the stored classifier."
                )
            weight, bias = self._solve(x, labels, privileged, self.momentum)
        elif self.fitted.any():
            weight, bias = self.weight, self.bias
        else:
            raise InputError("SVMLayer has no stored classifier yet: train it, or call its fit().")
        rows = x if queries is None else queries
        dtype = torch.promote_types(rows.dtype, torch.float32)
        with torch.autocast(rows.device.type, enabled=False):
            return nn.functional.linear(rows.to(dtype), weight.to(dtype), bias.to(dtype))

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
