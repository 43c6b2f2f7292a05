from pathlib import Path

import numpy as np
import pytest

from tests.helpers.frameworks import mx
from tests.helpers.watching import board, fit, samples, steps, training, write_config


def test_a_forgotten_layer_is_charted_as_the_run_would_have(mxtrain):
    write_config()
    mxtrain(*training("monitor.outputs=conv2_output", run="watched"))
    mxtrain(*training("monitor.enabled=false"))
    assert "run/tensorboard/board\n" in mxtrain("board", "run", "--outputs", "conv2*").stdout
    late, live = board("run/tensorboard/board"), board("watched/tensorboard")
    for tag in ("outputs/conv2_output", "weights/fc3_weight"):
        assert steps(late[tag]) == [4, 8, 12]
        for step, histogram in late[tag]:
            expected = dict(live[tag])[step]
            assert (histogram.num, histogram.max) == (expected.num, pytest.approx(expected.max, rel=1e-5))
    assert "feature_maps/conv2_output" in late

    Path("val.npz").unlink()
    assert "only weights are charted" in mxtrain("board", "run").stderr
    assert steps(board("run/tensorboard/board-2")["weights/fc3_weight"]) == [4, 8, 12]
    assert "name inputs" in mxtrain("board", "run", "--outputs", "conv2*", status=2).stderr


def test_an_old_series_from_elsewhere(mxtrain):
    module = fit(None, epochs=3, fit_options={"epoch_end_callback": mx.callback.do_checkpoint("old")})
    Path("old-0002.params").write_bytes(Path("old-0002.params").read_bytes()[:200])
    np.save("batch", images := samples(5)[0])
    result = mxtrain("board", "old", "batch.npy", "--weights", "fc*", "--outputs", "softmax_output", "--out", "seen")
    assert "epoch 2 is left out" in result.stderr
    series = board("seen")
    assert steps(series["weights/fc1_bias"]) == [1, 3] and "weights/conv_weight" not in series
    expected = module.predict(mx.io.NDArrayIter(images, np.zeros(5), 5)).asnumpy()
    assert series["outputs/softmax_output"][-1][1].max == pytest.approx(expected.max(), abs=1e-5)

    assert "fc1_weight" in mxtrain("board", "old", "--weights", "fc1_wieght", status=2).stderr
    assert "needs something to feed" in mxtrain("board", "old", "--outputs", "relu*", status=2).stderr
    assert not Path("tensorboard").exists()
    Path("old-symbol.json").unlink()
    mxtrain("board", "old", "--epoch", 3)
    assert steps(board("tensorboard/board")["weights/conv_weight"]) == [3]
