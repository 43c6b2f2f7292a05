"""The charts that TensorBoard opens on. It sorts by tag, capitals first, and draws a line for each folder."""

from collections.abc import Mapping

from trainer.monitor.events import Event

SPLITS = ("train", "val")
LOSS, METRIC = "Overview/1 loss", "Overview/2 "  # the metric's name follows
RATE, BATCH_LOSS = "Overview/3 learning_rate", "Overview/4 batch_loss"


def at_epoch_end(event: Event) -> dict[str, dict[str, float]]:
    """By split, the loss and the main metric."""
    others = (name for name in event.train if name not in ("loss", "samples"))
    metric = event.run.main_metric or next(others, "loss")
    tags = {"loss": LOSS} if metric == "loss" else {"loss": LOSS, metric: METRIC + metric}
    results: Mapping[str, Mapping[str, float]] = {"train": event.train, "val": event.val}
    return {
        split: {tag: value for name, tag in tags.items() if (value := results[split].get(name)) is not None}
        for split in SPLITS
    }
