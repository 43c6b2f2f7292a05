import os
import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.helpers.frameworks import INSTALLED
from trainer.tools.cli import COMMANDS

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/*.md"))]
ONLY_ON_MXNET = r"FileIter|watch_own_script|infer_shape"


def text_of(page):
    return page.read_text(encoding="utf-8")


def blocks(page):
    return re.findall(r"^```(sh|python)\n(.*?)^```", text_of(page), re.DOTALL | re.MULTILINE)


@pytest.fixture(scope="module")
def after_the_quickstart(tmp_path_factory, mxtrain_process):
    folder = tmp_path_factory.mktemp("quickstart")
    mxtrain_process("--config", "quickstart.yaml", "--epochs", 1, cwd=folder)
    shutil.copytree(ROOT / "examples", folder / "examples")
    return folder


@pytest.mark.parametrize("page", list(filter(blocks, PAGES)), ids=lambda page: page.name)
def test_documented_commands_run(page, after_the_quickstart):
    shutil.copytree(after_the_quickstart, ".", dirs_exist_ok=True)
    environment = {**os.environ, "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    for language, code in blocks(page):
        if "mxnet" not in INSTALLED and re.search(ONLY_ON_MXNET, code):
            continue
        command = ["bash", "-e", "-c", code] if language == "sh" else [sys.executable, "-c", code]
        result = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=600)
        assert result.returncode == 0, f"{code}\n{result.stdout}\n{result.stderr}"


def test_the_config_reference_is_true_to_the_schema():
    script = runpy.run_path(str(ROOT / "scripts/config_reference.py"))
    assert text_of(script["PAGE"]) == script["page"](), "run: python scripts/config_reference.py"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]+)#?([^)]*)\)", text_of(page)):
        assert (page.parent / target).exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.+)", text_of(page.parent / target), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("command", COMMANDS)
def test_each_command_has_help_and_is_in_the_manual(mxtrain, command):
    assert f"usage: mxtrain {command}" in mxtrain(command, "--help").stdout
    assert command == "train" or any(f"mxtrain {command}" in text_of(page) for page in PAGES)
