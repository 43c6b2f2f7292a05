"""`layers`, `predict`, `extract` and `evaluate` on checkpoints from elsewhere, against stock MXNet."""

import csv
import io
import json
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import trainer
from tests.helpers.checkpoints import CORPUS_MODELS, save_random, small_net, stock_outputs
from tests.helpers.frameworks import mx

SHAPE = ("--shape", "3,8,8")
FLAGS = (*SHAPE, "--mean", "120,110,100", "--std", "60")
PIXELS = np.random.default_rng(0).integers(0, 256, (7, 8, 8, 3), np.uint8)
BATCH = ((PIXELS - [120, 110, 100]) / 60).transpose(0, 3, 1, 2).astype(np.float32)
LABELS = [0, 0, 1, 1, 1, 2, 2]
FILES = [f"{'abc'[label]}/图 {number}.PNG" for number, label in enumerate(LABELS)]


@pytest.fixture
def expected():
    """Saves the model `net`, and the same seven samples in every form."""
    records = mx.recordio.MXRecordIO("all.rec", "w")
    for number, (name, pixels) in enumerate(zip(FILES, PIXELS, strict=True)):
        Path("images", name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(Path("images", name))
        header = mx.recordio.IRHeader(0, LABELS[number], 10 + number, 0)
        records.write(mx.recordio.pack(header, Path("images", name).read_bytes()))
    records.close()
    rows = "".join(f"{number}\t {LABELS[number]}.0 \t{name}\r\n\r\n" for number, name in enumerate(FILES))
    Path("images/all.lst").write_text(rows.replace("/", "\\"), encoding="utf-8-sig")
    np.save("all.npy", BATCH)
    np.savez("all.npz", data=PIXELS, label=LABELS)
    return stock_outputs(save_random("net", small_net(), data=(3, 8, 8)), data=BATCH)


@pytest.mark.parametrize(
    ("inputs", "ids"),
    [
        ([f"images/{name}" for name in FILES], [f"images/{name}" for name in FILES]),
        (["images"], [f"images/{name}" for name in FILES]),
        (["images/all.lst"], FILES),
        (["all.rec"], [str(number) for number in range(10, 17)]),
        (["all.npy"], list("0123456")),
        (["all.npz"], list("0123456")),
    ],
)
def test_every_kind_of_input_gives_a_row_each_in_order(mxtrain, expected, inputs, ids):
    flags = (*(() if inputs == ["all.npy"] else FLAGS), "--batch-size", 3)
    mxtrain("extract", "net", *inputs, "--layers", "conv", "re*", "--out", "out.npz", *flags)
    with np.load("out.npz") as found:
        assert list(found) == ["conv_output", "relu_output", "prob_output", "ids"] and found["ids"].tolist() == ids
        for name in list(found)[:-1]:
            np.testing.assert_allclose(found[name], expected[name], atol=1e-5)
    rows = json.loads(mxtrain("predict", "net", *inputs, "--json", "--top-k", 2, *flags).stdout)
    assert [row["id"] for row in rows] == ids
    assert [row["classes"] for row in rows] == np.argsort(-expected["prob_output"])[:, :2].tolist()
    np.testing.assert_allclose([row["scores"][0] for row in rows], expected["prob_output"].max(axis=1), atol=1e-5)


@pytest.mark.parametrize("data", ["images", "images/all.lst", "all.rec", "all.npz"])
@pytest.mark.parametrize("head", ["loss", "none"])
def test_evaluate_counts_each_sample_once(mxtrain, expected, data, head):
    if head == "none":
        small_net().get_internals()["fc_output"].save("net-symbol.json")
    results = json.loads(mxtrain("evaluate", "net", data, *FLAGS, "--batch-size", 4, "--json").stdout)
    probabilities = expected["prob_output"]
    assert results["samples"] == 7 and results["accuracy"] == (probabilities.argmax(axis=1) == LABELS).mean()
    assert results["cross_entropy"] == pytest.approx(-np.log(probabilities[range(7), LABELS]).mean(), abs=1e-5)


@pytest.mark.parametrize(("prefix", "epoch", "shape"), CORPUS_MODELS)
def test_extract_matches_stock_mxnet_on_the_corpus(shared, mxtrain, backend, prefix, epoch, shape):
    prefix = shared / "corpus/mxnet" / prefix
    batch = np.random.default_rng(0).standard_normal((2, *shape)).astype(np.float32)
    np.save("batch.npy", batch)
    mxtrain("extract", prefix.parent, "batch.npy", "--layers", "*", "--out", "out.npz")
    stock = stock_outputs(prefix, epoch, data=batch)
    with np.load("out.npz") as found:
        assert set(found) == {"ids", "data", *(name for name in stock if name.endswith("_output"))}
        for name in set(found) - {"ids"}:
            np.testing.assert_allclose(
                found[name],
                stock[name],
                atol=1e-5 if backend == "mxnet" else 1e-4 * np.abs(stock[name]).max(),
                rtol=0,
                err_msg=name,
            )
    assert len(mxtrain("predict", prefix, "batch.npy").stdout.splitlines()) == 3


def test_the_rest_of_the_corpus_works_or_names_the_cause(shared, mxtrain):
    corpus, shape = shared / "corpus/mxnet", ("--shape", "3,224,224")
    assert "47,240,200 parameters" in mxtrain("layers", corpus / "symbol-only/resnet-50-symbol.json", *shape).stdout
    assert "batchnorm0_output" in mxtrain("layers", corpus / "legacy/save_000800.json", "--shape", 100).stdout
    old = mxtrain("layers", corpus / "symbol-only/Inception_BN-symbol.json", *shape)
    assert "rounds sizes up" in old.stderr and "11,295,240 parameters" in old.stdout
    records = shared / "corpus/records/helmet/train.rec"
    assert "--symbol" in mxtrain("predict", corpus / "gluon-lenet-params", records, status=2).stderr
    assert "no weights" in mxtrain("predict", corpus / "symbol-only/resnet-50", records, status=2).stderr
    assert "Git LFS" in mxtrain("predict", corpus / "lfs-pointer", records, status=2).stderr


def test_layers_counts_parameters_and_flops(mxtrain, expected, backend):
    report = json.loads(mxtrain("layers", "net-symbol.json", *SHAPE, "--json").stdout)
    rows = {row["name"]: (row["shape"], row["parameters"], row["flops"]) for row in report["layers"]}
    assert list(rows) == [name for name in expected if name.endswith("_output")]
    assert rows["conv_output"] == ([4, 6, 6], 4 * 27 + 4, 2 * 27 * 144) and rows["bn_output"][1:] == (8, 0)
    assert report["totals"] == {"parameters": 112 + 8 + 435, "flops": 2 * 27 * 144 + 2 * 432}
    unshaped = mxtrain("layers", "net")
    assert "555 parameters, ? FLOPs" in unshaped.stdout and "--shape" in unshaped.stderr


def test_layers_counts_a_shared_weight_once_and_tells_namesakes_apart():
    weight, data = mx.sym.Variable("w_weight"), mx.sym.Variable("data")
    net = mx.sym.FullyConnected(data, weight, num_hidden=4, no_bias=True, name="fwd")
    net = mx.sym.FullyConnected(net, weight, num_hidden=4, no_bias=True, name="fwd")
    mx.sym.Concat(net, net, name="fwd").save("a.json")
    rows = [(layer.name, layer.shape, layer.parameters) for layer in trainer.list_layers("a.json", shape=[4])]
    assert rows == [("fwd_output", (4,), 16), ("fwd#2_output", (4,), 0), ("fwd#3_output", (8,), 0)]


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        (lambda text: text[:200], "not valid JSON"),
        (lambda text: "[1]", "not an MXNet symbol"),
        (lambda text: "[" * 100_000, "not an MXNet symbol"),
        (lambda text: text.replace("[[0, 0, 0]", "[[999, 0, 0]"), "link up"),
        (lambda text: text.replace("[[0, 0, 0]", "[[0, 700000, 0]"), "output 700000 of data"),
    ],
)
def test_bad_symbol_files_get_their_cause(mxtrain, edit, cause):
    Path("a.json").write_text(edit(small_net().tojson()))
    assert cause in mxtrain("layers", "a.json", *SHAPE, status=2).stderr


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["extract", "all.npy", "--layers", "rleu_output", "--out", "out.npz"], "nearest names are: relu_output"),
        (["extract", "all.npz", "--out", "all.npz"], "also an input"),
        (["predict", "images"], "--shape 3,224,224"),
        (["predict", "images", "--shape", "3,9,9"], "fc_weight is 3x144"),
        (["predict", "images", "--shape", "3,2,2"], "layer conv"),
        (["predict", "images", "--shape", "3,99999,99999"], "a sample has from"),
        (["predict", "images", *SHAPE, "--mean", "1,2"], "--mean"),
        (["predict", "images", *SHAPE, "--std", "0"], "--std"),
        (["predict", "images", *SHAPE, "--device", "tpu"], "--device"),
        (["predict", "images", "nowhere.png", *SHAPE], "nowhere.png"),
        (["predict", "images/all.lst", *SHAPE, "--root", "."], "all.lst:1: there is no image"),
        (["predict", "all.npy", "--mean", "3"], "fed as they are"),
        (["predict", "all.npy", "--class-names", "images/all.lst"], "7 names"),
        (["evaluate"], "name a labelled INPUT"),
        (["evaluate", "all.npy"], "has no label"),
        (["evaluate", "all.npz", *SHAPE, "--metrics", "acc"], "accuracy"),
    ],
)
def test_slips_get_their_cause_and_leave_nothing_behind(mxtrain, expected, arguments, cause):
    before = sorted(Path().iterdir())
    assert cause in mxtrain(arguments[0], "net", *arguments[1:], status=2).stderr
    assert sorted(Path().iterdir()) == before


@pytest.mark.parametrize("lost", ["arg:conv_bias", "aux:bn_moving_var"])
def test_a_missing_weight_is_never_filled_in(mxtrain, expected, lost):
    mx.nd.save("net-0002.params", {k: v for k, v in mx.nd.load("net-0001.params").items() if k != lost})
    assert f"lacks 1 of the weights that net-symbol.json needs ({lost[4:]})" in (
        mxtrain("predict", "net", "all.npy", status=2).stderr
    )


def test_a_pickle_is_never_opened_and_nan_is_no_prediction(mxtrain, expected):
    np.save("objects.npy", np.array([{}]), allow_pickle=True)
    assert "objects.npy is not" in mxtrain("predict", "net", "objects.npy", status=2).stderr
    weights = mx.nd.load("net-0001.params")
    mx.nd.save("net-0002.params", weights | {"arg:fc_bias": weights["arg:fc_bias"] * np.nan})
    assert "not finite" in mxtrain("predict", "net", "all.npy", status=2).stderr


def test_float16_gluon_weights_run_on_the_cpu(expected, backend):
    half = {name[4:]: array.astype("float16") for name, array in mx.nd.load("net-0001.params").items()}
    mx.nd.save("half.params", half)
    net = small_net()
    net(data=mx.sym.Cast(mx.sym.Variable("data"), dtype="float16"), name="prob").save("other.json")
    best = [each.scores[0] for each in trainer.predict("half.params", BATCH, symbol="other.json")]
    np.testing.assert_allclose(best, expected["prob_output"].max(axis=1), atol=2e-3)


def test_a_softmax_on_unflattened_scores_runs_over_the_classes(backend):
    scores = mx.sym.Convolution(mx.sym.Variable("data"), kernel=(8, 8), num_filter=3, name="score")
    save_random("net", mx.sym.SoftmaxOutput(scores, name="softmax"), data=(3, 8, 8))
    powers = np.exp(stock_outputs("net", data=BATCH)["score_output"])
    assert list(trainer.extract("net", BATCH, "s*", "out.npz")) == ["score_output", "softmax_output", "ids"]
    np.testing.assert_allclose(np.load("out.npz")["softmax_output"], powers / powers.sum(1, keepdims=True), atol=1e-6)


def test_a_crop_that_misses_most_of_a_photo_is_pointed_out(mxtrain, expected):
    Image.new("RGB", (300, 200)).save("photo.jpg")
    assert "only the central 8x8" in mxtrain("predict", "net", "photo.jpg", *SHAPE, "--fit", "crop").stderr
    assert "only the central" not in mxtrain("predict", "net", "photo.jpg", *SHAPE, "--resize", 9).stderr


@pytest.mark.parametrize(
    ("row", "cause"), [("0,1,a.png", "with tabs"), ("0\t1,0\ta.png", "not a number"), ("", "empty")]
)
def test_a_miswritten_list_gets_its_cause(mxtrain, expected, row, cause):
    Path("bad.lst").write_text(row)
    assert cause in mxtrain("predict", "net", "bad.lst", *SHAPE, status=2).stderr


def test_bgr_swaps_channels_before_the_mean(expected):
    trainer.extract("net", "images", "data", "out.npz", shape=(3, 8, 8), channel_order="bgr", mean=[1, 2, 3])
    np.testing.assert_array_equal(np.load("out.npz")["data"], (PIXELS[..., ::-1] - [1, 2, 3]).transpose(0, 3, 1, 2))


def test_csv_keeps_names_as_text(mxtrain, expected):
    Path("names.txt").write_text('=1+1\r\n cat, "big" \r\n狗\r\n\r\n', encoding="utf-8-sig")
    mxtrain("predict", "net", "all.npy", "all.npy", "--class-names", "names.txt", "--out", "out.csv")
    rows = list(csv.DictReader(io.StringIO(Path("out.csv").read_text(encoding="utf-8"))))
    assert len(rows) == 14 and rows[0]["id"] == "all.npy:0"
    assert {rows[0][f"class{n}"]: rows[0][f"name{n}"] for n in "123"} == {"0": "'=1+1", "1": 'cat, "big"', "2": "狗"}


def test_several_inputs_a_state_and_a_hand_written_loss(mxtrain, backend):
    joined = mx.sym.Concat(*map(mx.sym.Variable, ("left", "right", "state")))
    value = mx.sym.FullyConnected(joined, num_hidden=2, name="fc")
    loss = mx.sym.MakeLoss(mx.sym.square(value - mx.sym.Variable("target")))
    symbol = mx.sym.Group([loss, mx.sym.LinearRegressionOutput(value, name="size")])
    save_random("net", symbol, left=(2,), right=(3,), state=(1,), target=(2,))
    data = {"left": BATCH[:, 0, 0, :2], "right": BATCH[:, 1, 0, :3]}
    np.savez("in.npz", **data, label=np.ones((7, 2)))
    assert "needs state" in mxtrain("predict", "net", "in.npz", status=2).stderr
    flags = ("--zeros", "state", "--shape", "state=1", "--json")
    stock = stock_outputs("net", **data, state=np.zeros((7, 1)), target=np.zeros((7, 2)))["size_output"]
    rows = json.loads(mxtrain("predict", "net", "in.npz", *flags).stdout)
    np.testing.assert_allclose([row["values"] for row in rows], stock, atol=1e-6)
    results = json.loads(mxtrain("evaluate", "net", "in.npz", *flags).stdout)
    assert results["mae"] == pytest.approx(np.abs(stock - 1).mean(), abs=1e-6) and "loss" not in results


def test_masks_are_written_at_each_images_size_and_scored(mxtrain, expected, backend):
    scores = mx.sym.Convolution(mx.sym.Variable("data"), kernel=(1, 1), num_filter=3, name="score")
    save_random("fcn", mx.sym.SoftmaxOutput(scores, multi_output=True, name="softmax"), data=(3, 8, 8))
    classes = stock_outputs("fcn", data=BATCH)["softmax_output"].argmax(axis=1)
    Image.fromarray(PIXELS[0, :5]).save("图 0.png")
    mxtrain("predict", "fcn", "images", "图 0.png", *FLAGS, "--fit", "whole", "--out", "masks")
    np.testing.assert_array_equal([Image.open(f"masks/图 {number}.png") for number in range(7)], classes)
    np.testing.assert_array_equal(Image.open("masks/图 0-2.png"), classes[0, :5])
    assert Image.open("masks/图 0.png").getpalette()[:12] == [0, 0, 0, 128, 0, 0, 0, 128, 0, 128, 128, 0]
    mxtrain("predict", "fcn", "图 0.png", *FLAGS, "--out", "masks")
    assert Image.open("masks/图 0.png").size == (8, 5)
    assert "not written by mxtrain" in mxtrain("predict", "fcn", "图 0.png", *FLAGS, "--out", ".", status=2).stderr

    truth = classes[1].astype(np.uint8)
    truth[0], truth[1] = 255, (truth[1] + 1) % 3
    Image.fromarray(truth).save("truth.png")
    Path("val.lst").write_text(f"images/{FILES[1]}\ttruth.png\n", encoding="utf-8")
    results = json.loads(mxtrain("evaluate", "fcn", "val.lst", *FLAGS, "--json").stdout)
    assert results["pixel_accuracy"] == pytest.approx(6 / 7) and 0 < results["mean_iou"] < 1


def test_feature_maps_are_drawn_for_each_input(mxtrain, expected):
    mxtrain("extract", "net", "all.npy", "--layers", "relu", "--out", "out.npz", "--feature-maps", "maps")
    assert sorted(map(str, Path("maps").rglob("*.png"))) == [f"maps/relu_output/{number}.png" for number in range(7)]
    assert np.ptp(Image.open("maps/relu_output/0.png")) == 255


def test_memory_does_not_grow_with_the_data(expected):
    np.save("many.npy", np.zeros((3000, 3, 8, 8), np.float32))
    trainer.extract("net", "all.npy", "*", "out.npz")
    tracemalloc.start()
    shapes = trainer.extract("net", "many.npy", "*", "out.npz")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert shapes["relu_output"] == (3000, 4, 6, 6) and peak < Path("out.npz").stat().st_size / 3
