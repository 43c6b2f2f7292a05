"""Run folders written by hand, and a browser, for the tests of `compare`, `report` and `sweep`."""

import contextlib
import json
import shutil
from pathlib import Path

import pytest
import yaml

_QUIET = ["--disable-gpu", "--disable-background-networking", "--disable-component-update", "--disable-quic"]


def write_run(folder, scores, *, status="finished", metric="accuracy", data="a", findings=(), **config):
    """A run whose validation metric was `scores`, an epoch of 2 seconds each."""
    folder = Path(folder)
    folder.mkdir(parents=True)
    facts = {
        "format_version": 1,
        "status": status,
        "versions": {"mxtrain": "0"},
        "goal": {"metric": f"val/{metric}", "higher_is_better": metric == "accuracy"},
        "validation": {"samples": 10, "fingerprint": data},
    }
    rows = [
        {"epoch": epoch, "step": 5 * epoch, "learning_rate": 0.1, "seconds": 2.0}
        | {"train": {"loss": 1 / epoch}, "val": {metric: score, "loss": score + 1, "samples": 10}}
        for epoch, score in enumerate(scores, 1)
    ]
    (folder / "run.json").write_text(json.dumps(facts))
    (folder / "config.yaml").write_text(yaml.safe_dump({"epochs": 3, **config}))
    for name, lines in (("metrics", rows), ("health", findings)):
        (folder / f"{name}.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))
    return folder


@contextlib.contextmanager
def browser_page():
    playwright = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("Chromium is not on PATH")
    with playwright.sync_playwright() as driver:
        page = driver.chromium.launch(executable_path=chromium, args=_QUIET).new_page()
        page.set_default_timeout(180_000)
        yield page
