import os
import re
import shutil
import subprocess
import sys
from dataclasses import fields
from pathlib import Path

import pytest
from tqdm import tqdm

from smarthome.core.errors import counted
from smarthome.training.zoo import MODELS
from tests.support.helpers import ROOT


def test_help_skeletons_and_given_boxes_never_import_torch(sample):
    script = f"""
import sys
from smarthome.cli import prep, train
for option in ("--help", "--show-recipes"):
    train.main(["sta", option], standalone_mode=False)
for command in (["skeletons", "--rotate"], ["crops", "--detector", "pose", "--size", "16"]):
    prep.main([*command, "--data", {str(sample.data)!r}, "--jobs", "1"], standalone_mode=False)
sys.exit("torch" in sys.modules)
"""
    assert subprocess.run([sys.executable, "-c", script], capture_output=True).returncode == 0


def test_skeleton_files_are_prepared_without_the_video_libraries(sample):
    script = f"""
import sys
from smarthome.cli import prep
prep.main(["skeletons", "--overwrite", "--data", {str(sample.data)!r}, "--jobs", "1"], standalone_mode=False)
sys.exit(" ".join({{"av", "cv2"}} & set(sys.modules)) or None)
"""
    finished = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert finished.returncode == 0, finished.stderr


def test_the_model_hub_is_told_to_report_no_usage():
    script = """
from smarthome.cli import prep
prep.main(["sample", "--help"], standalone_mode=False)
from huggingface_hub.utils import build_hf_headers
print(build_hf_headers()["user-agent"])
"""
    env = {name: value for name, value in os.environ.items() if "TELEMETRY" not in name and name != "DO_NOT_TRACK"}
    agent = subprocess.check_output([sys.executable, "-c", script], env=env, text=True).splitlines()[-1]
    assert "hf_hub/" in agent and "torch/" not in agent


def test_every_recipe_field_is_documented():
    documented = set(re.findall(r"`(\w+)`", (ROOT / "docs/recipes.md").read_text(encoding="utf-8")))
    assert {field.name for model in MODELS.values() for field in fields(model.recipes["default"])} <= documented


def test_a_count_agrees_with_its_noun():
    assert [counted(count, "clip") for count in (0, 1, 2000)] == ["0 clips", "1 clip", "2,000 clips"]
    assert [counted(count, "class", "classes") for count in (1, 2)] == ["1 class", "2 classes"]


@pytest.mark.skipif(not shutil.which("make") or os.name == "nt", reason="needs make and a POSIX shell")
def test_make_refuses_another_python_than_the_one_that_made_the_environment():
    for name, version in ((".venv/bin/python", "3.11"), ("same", "3.11"), ("other", "3.12")):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(f"#!/bin/sh\necho {version}\n")
        Path(name).chmod(0o755)

    def refusal(*variables):
        command = ["make", "--dry-run", "--file", ROOT / "Makefile", "help", *variables]
        return subprocess.run(command, capture_output=True, text=True, env={"PATH": os.environ["PATH"]}).stderr

    assert ".venv was not made with ./other" in refusal("PYTHON=./other")
    assert not any(".venv" in refusal(*each) for each in ([], ["PYTHON=./same"], ["PYTHON=./other", "BIN=bin"]))


def test_tests_run_without_progress_bars():
    assert tqdm(total=1).disable
