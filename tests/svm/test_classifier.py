"""The scikit-learn estimator, few-shot episodes, and a compiled model."""

import numpy as np
import pytest
import sklearn
import torch
from scipy.sparse import csr_array
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

from gazesim.svm import SVMClassifier, SVMLayer, fit_svm


def confounded(agreement, seed):
    random = np.random.default_rng(seed)
    y = random.integers(2, size=400)
    site = np.where(random.random(400) < agreement, y, 1 - y)
    x = np.column_stack([2 * y + random.normal(size=400), 4 * site + 0.1 * random.normal(size=400)])
    return (
        np.column_stack([x, random.normal(size=(400, 6))]),
        np.array(["ill", "well"])[y],
        np.array(["Oslo", "Lima"])[site],
    )


def test_scikit_learns_own_checks():
    results = check_estimator(SVMClassifier(), on_skip=None)
    assert sum(own["status"] == "passed" for own in results) > 50


def test_a_nuisance_of_strings_is_routed_through_a_pipeline_and_a_search():
    (x, y, site), (reversed_x, reversed_y, _) = confounded(0.95, 0), confounded(0.05, 1)
    with sklearn.config_context(enable_metadata_routing=True):
        pipeline = make_pipeline(StandardScaler(), SVMClassifier().set_fit_request(nuisance=True))
        search = GridSearchCV(pipeline, {"svmclassifier__C": [0.1, 1]}, cv=2).fit(
            x, y, nuisance=site.astype(object)
        )
    assert (
        search.score(reversed_x, reversed_y)
        > 0.7
        > 0.5
        > SVMClassifier().fit(x, y).score(reversed_x, reversed_y)
    )
    with pytest.raises(TypeError, match="Sparse"):
        SVMClassifier().fit(csr_array(x), y)


def test_decision_takes_what_the_fit_took():
    x = np.random.default_rng(0).integers(9, size=(1, 20, 3))
    for form in (x, x.tolist(), torch.tensor(x).half(), x[:, ::-1].astype(float)):
        assert fit_svm(form, [1, -1] * 10).decision(form).shape == (1, 20)


def test_episodes_equal_single_fits_and_train_an_encoder():
    generator, labels = torch.Generator().manual_seed(0), torch.arange(3).repeat(8, 2)

    def episodes():
        centres = torch.nn.functional.pad(torch.randn(8, 3, 4, generator=generator), (0, 12))
        noise = torch.randn(2, 8, 6, 16, generator=generator) * torch.tensor([0.2] * 4 + [1.5] * 12)
        return centres.repeat(1, 2, 1) + noise

    gains, layer, (support, queries) = torch.ones(16, requires_grad=True), SVMLayer(16, 3), episodes()
    torch.testing.assert_close(
        layer(support, labels, queries=queries)[5],
        SVMLayer(16, 3)(support[5], labels[5], queries=queries[5]),
        atol=1e-3,
        rtol=0,
    )
    optimiser, accuracies = torch.optim.Adam([gains], 0.08), []
    for _ in range(30):
        support, queries = episodes() * gains
        scores = layer(support, labels, queries=queries)
        accuracies.append((scores.argmax(-1) == labels).float().mean())
        optimiser.zero_grad()
        torch.nn.functional.cross_entropy(scores.flatten(0, 1), labels.flatten()).backward()
        optimiser.step()
    assert np.mean(accuracies[-5:]) > 0.9 > 0.75 > np.mean(accuracies[:3]) and not layer.fitted.any()


def test_a_model_that_holds_the_layer_compiles_into_few_graphs():
    encoder, layer, graphs = torch.nn.Linear(6, 4), SVMLayer(4, 3), []

    def model(x, labels):
        return layer(encoder(x).tanh(), labels).log_softmax(-1)

    x, labels = torch.randn(30, 6, generator=torch.Generator().manual_seed(0)), torch.arange(30) % 3
    compiled = torch.compile(model, backend=lambda graph, _: graphs.append(graph) or graph.forward)
    torch.testing.assert_close(compiled(x, labels), model(x, labels))
    assert len(graphs) <= 4
