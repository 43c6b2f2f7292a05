import numpy as np
import pytest

from trainer.optim.logistic import PENALTY, fit_softmax


def probabilities(features, weight, bias):
    powers = np.exp(features @ weight.T + bias)
    return powers / powers.sum(axis=1, keepdims=True)


@pytest.mark.parametrize("scale", [1e-4, 1, 1e4])
def test_it_finds_scikit_learns_optimum_at_any_scale(scale):
    models = pytest.importorskip("sklearn.linear_model")
    random = np.random.default_rng(0)
    labels = random.choice(4, 600, p=[0.5, 0.3, 0.15, 0.05])
    plain = random.normal(size=(600, 30)) + random.normal(size=(4, 30))[labels] / 2
    plain = (plain - plain.mean(0)) / (plain - plain.mean(0)).std()
    features = np.float32((plain + 3) * scale)
    expected = models.LogisticRegression(C=1 / PENALTY, tol=1e-8).fit(plain, labels).predict_proba(plain)
    np.testing.assert_allclose(probabilities(features, *fit_softmax(features, labels, 4)), expected, atol=0.015)


def test_dead_features_and_a_class_without_samples_stay_finite():
    features = np.zeros((40, 3), np.float32)
    shares = probabilities(features, *fit_softmax(features, np.arange(40) % 2, 3))[0]
    assert shares[0] == pytest.approx(shares[1], abs=1e-4) and 0 < shares[2] < 0.05
