"""Softmax regression in NumPy, by L-BFGS."""

from collections import deque
from collections.abc import Callable

import numpy as np

PENALTY = 60.0  # on half the squared weights, against the summed loss of features scaled to a mean square of 1
MOST_ITERATIONS = 100
_REMEMBERED = 10

Objective = Callable[[np.ndarray], tuple[float, np.ndarray]]


def fit_softmax(
    features: np.ndarray, labels: np.ndarray, classes: int, with_bias: bool = True
) -> tuple[np.ndarray, np.ndarray]:
    """The weights, as (classes, features), and the biases. The features' own scale makes no difference."""
    centre = features.mean(axis=0, dtype=np.float64) if with_bias else np.zeros(features.shape[1])
    inputs = np.ones((len(features), features.shape[1] + 1), np.float32)
    np.subtract(features, centre, out=inputs[:, :-1], casting="same_kind")
    scale = float(np.sqrt(np.mean(np.square(inputs[:, :-1]), dtype=np.float64))) or 1.0
    inputs[:, :-1] /= scale
    # The bias is the weight of a constant. A large one is hardly penalised, yet a class with no sample stays finite.
    constant = 10.0 if with_bias else 0.0
    inputs[:, -1] = constant
    rows = np.arange(len(labels))

    def objective(weights: np.ndarray) -> tuple[float, np.ndarray]:
        scores = inputs @ weights.T.astype(np.float32)
        scores -= scores.max(axis=1, keepdims=True)
        loss = -scores[rows, labels].sum(dtype=np.float64)
        totals = np.exp(scores, out=scores).sum(axis=1, keepdims=True)
        loss += np.log(totals).sum(dtype=np.float64) + PENALTY / 2 * np.vdot(weights, weights)
        scores /= totals
        scores[rows, labels] -= 1
        return float(loss) / len(rows), (scores.T @ inputs + PENALTY * weights) / len(rows)

    found = _minimise(objective, np.zeros((classes, inputs.shape[1])))
    weights = found[:, :-1] / scale
    return weights.astype(np.float32), (found[:, -1] * constant - weights @ centre).astype(np.float32)


def _minimise(objective: Objective, point: np.ndarray) -> np.ndarray:
    value, gradient = objective(point)
    history: deque[tuple[np.ndarray, np.ndarray]] = deque(maxlen=_REMEMBERED)
    for _ in range(MOST_ITERATIONS):
        step = -_newton_direction(gradient, history)
        for _ in range(30):
            new_value, new_gradient = objective(point + step)
            if new_value <= value + 1e-4 * np.vdot(gradient, step):
                break
            step /= 2
        if not new_value < value * (1 - 1e-7):  # float32 can tell no more
            break
        if np.vdot(step, new_gradient - gradient) > 0:
            history.append((step, new_gradient - gradient))
        point, value, gradient = point + step, new_value, new_gradient
    return point


def _newton_direction(gradient: np.ndarray, history: deque[tuple[np.ndarray, np.ndarray]]) -> np.ndarray:
    """The gradient times the inverse Hessian that the latest steps and their changes of gradient suggest."""
    direction, shares = gradient.copy(), []
    for step, change in reversed(history):
        shares.append(np.vdot(step, direction) / np.vdot(step, change))
        direction -= shares[-1] * change
    if history:
        step, change = history[-1]
        direction *= np.vdot(step, change) / np.vdot(change, change)
    for (step, change), share in zip(history, reversed(shares), strict=True):
        direction += (share - np.vdot(change, direction) / np.vdot(step, change)) * step
    return direction
