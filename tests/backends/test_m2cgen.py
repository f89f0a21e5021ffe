from dataclasses import replace

import numpy as np
import pytest
from sklearn import ensemble, svm

from edgegait import device, passes
from edgegait.backends import m2cgen
from edgegait.device import host
from edgegait.errors import UnsupportedError
from edgegait.frontends.sklearn import load
from tests.estimators import data, fitted, scaled


def generate(estimator):
    model = load(estimator)
    model = replace(model, graph=passes.optimize(model.graph))
    return model, m2cgen.generate(model, "net")


def small_svc(classes, **options):
    return scaled(svm.SVC(**options)).fit(*(part[:30] for part in data(classes)[:2]))


@pytest.mark.filterwarnings("ignore:The `probability`")
@pytest.mark.parametrize(
    ("make", "classes"),
    [
        (lambda: fitted("soft forest", 4), 4),
        (lambda: fitted("logistic", 2), 2),
        (lambda: fitted("lasso", 4), 4),
        (lambda: small_svc(4), 4),
        (lambda: small_svc(2), 2),
        (lambda: small_svc(2, probability=True), 2),
        (lambda: scaled(svm.OneClassSVM()).fit(data(2)[0][:20]), 2),
    ],
    ids=["forest", "logistic", "lasso", "svc", "binary svc", "svc with probabilities", "one class"],
)
def test_predict_gives_scikit_learns_scores(make, classes):
    (model, program), x = generate(make()), data(classes)[2]
    np.testing.assert_allclose(host.run(program, x)[0], model.source(x), rtol=1e-4, atol=1e-4)


def test_it_runs_on_the_device_with_the_scaler_in_its_thresholds():
    x, y, probes = data(4)
    model, program = generate(scaled(ensemble.RandomForestClassifier(2, random_state=0)).fit(x, y))
    measured = device.measure(program, model.graph, probes[:20], libraries=True)
    assert (measured.classes == model.estimator.predict(probes[:20])).all()
    assert 0.5 < measured.flash_bytes / m2cgen.estimated_flash_bytes(model.graph.nodes[-1]) < 2


def test_refusals(monkeypatch):
    with pytest.raises(UnsupportedError, match="does not support"):
        generate(fitted("mlp", 4))
    monkeypatch.setattr(m2cgen, "LARGEST_FLASH_BYTES", 50_000)
    with pytest.raises(UnsupportedError, match=r"about 0\.1 MB"):
        generate(fitted("rbf", 4))
