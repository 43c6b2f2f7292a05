import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from trainer.monitor import drawing, stats

BIGGEST = np.finfo(np.float32).max


@given(arrays.arrays(st.sampled_from([np.float16, np.float32, np.float64, np.int32, np.uint8]), st.integers(0, 50)))
def test_every_value_is_binned_or_counted(values):
    found, finite = stats.histogram(values), values[np.isfinite(values)]
    assert (found.counts.sum(), found.non_finite) == (finite.size, values.size - finite.size)
    if finite.size:
        assert (found.low, found.high) == (finite.min(), finite.max())
        assert found.counts[0] and found.counts[-1]


@pytest.mark.parametrize(
    "values",
    [[np.nan] * 3, [np.inf, -np.inf, 1], [7] * 5, [-BIGGEST, 0, BIGGEST], [0, 1e-44], [1, 1 + 2**-23], [1e38, BIGGEST]],
)
def test_awkward_tensors(values):
    values = np.array(values, np.float32)
    found, finite = stats.histogram(values), values[np.isfinite(values)].astype(np.float64)
    assert found.counts.sum() + found.non_finite == values.size
    assert found.squares == pytest.approx(np.sum(finite**2))
    picture = drawing.batch(np.resize(values, (2, 3, 4, 4)))
    assert picture.dtype == np.uint8


def test_bins_and_sums_agree_with_numpy():
    values = np.random.default_rng(0).normal(3, 2, (700, 1000)).astype(np.float32)
    found, exact = stats.histogram(values), values.astype(np.float64)
    assert np.abs(found.counts - np.histogram(exact, stats.BINS)[0]).max() <= 3  # values within rounding of an edge
    assert found.total == pytest.approx(exact.sum(), rel=1e-6)
    assert stats.norm(values) == pytest.approx(np.linalg.norm(exact), rel=1e-6)


def test_a_bin_counts_past_what_float32_can():
    values = np.zeros(2**24 + 3, np.float32)
    values[-2:] = 1
    assert stats.histogram(values).counts[[0, -1]].tolist() == [2**24 + 1, 2]


def test_a_unit_is_a_channel():
    maps = np.zeros((2, 4, 3, 3), np.float32)
    maps[1, 2, 0, 0] = 0.1
    assert stats.dead_share(maps) == 0.75


def test_pictures_span_their_values_without_wrapping():
    samples = np.array([-3, 0, 9, np.nan], np.float32).reshape(1, 1, 2, 2)
    assert drawing.to_pixels(samples)[0][..., 0].tolist() == [[0, 64], [255, 0]]


def test_truth_and_prediction_share_their_colours():
    truth = np.arange(-1, 15).reshape(4, 4)
    sheet = drawing.segmentations([(np.zeros((3, 96, 96)), truth, truth)])[20:-4]
    panels = np.split(sheet, 3, axis=1)
    assert np.array_equal(panels[1], panels[2])
    assert len(np.unique(panels[1][:, :96].reshape(-1, 3), axis=0)) == 16
