import os
import zipfile
from pathlib import Path

import pytest

from .helpers import prep, train_tiny

REAL_DATA = Path(os.environ.get("SMARTHOME_TEST_DATA", Path(__file__).parents[2] / "shared" / "data"))


def pytest_runtest_setup(item):
    if item.get_closest_marker("network") and not os.environ.get("SMARTHOME_TEST_NETWORK"):
        pytest.skip("downloads; set SMARTHOME_TEST_NETWORK=1 to run it")
    if item.get_closest_marker("gpu") and not pytest.importorskip("torch").cuda.is_available():
        pytest.skip("needs a CUDA GPU")


@pytest.fixture(autouse=True)
def _apart_from_the_user(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("SMARTHOME_DATA", "SMARTHOME_SHARDS"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture(scope="session")
def real():
    if not REAL_DATA.exists():
        pytest.skip("needs real data; set SMARTHOME_TEST_DATA to its folder")
    return REAL_DATA


@pytest.fixture(scope="session")
def pose_weights(real):
    pytest.importorskip("ai_edge_litert")
    return real / "blazepose"


@pytest.fixture(scope="session")
def unzipped(real, tmp_path_factory):
    def unzip(name):
        folder = tmp_path_factory.getbasetemp() / name
        if not folder.exists():
            zipfile.ZipFile(real / f"{name}.zip").extractall(folder)
        return folder

    return unzip


class Sample:
    """The synthetic sample, prepared once, and tiny runs on it. Tests must not change either."""

    def __init__(self, folder, dataset, split):
        self.folder, self.data, self.shards = folder, folder / "data", folder / "shards"
        self.dataset, self.split = dataset, split
        self.where = ["--dataset", dataset, "--data", self.data, "--shards", self.shards]

    def set(self, name):
        return self.shards / self.dataset / name

    def train(self, model, *options, **keywords):
        return train_tiny(model, *self.where, "--split", self.split, *options, **keywords)

    def run(self, model):
        if not (self.folder / model / "metrics.json").exists():
            self.train(model, "--run", self.folder / model)
        return self.folder / model


@pytest.fixture(scope="session")
def sample(tmp_path_factory):
    made = Sample(tmp_path_factory.mktemp("sample"), "smarthome", "cs")
    prep("sample", made.data, "--frames", 16)
    prep("skeletons", "--rotate", *made.where)
    prep("crops", "--detector", "pose", "--size", 48, *made.where)
    return made


@pytest.fixture(scope="session")
def untrimmed(tmp_path_factory):
    made = Sample(tmp_path_factory.mktemp("untrimmed"), "pku-mmd", "xsub")
    prep("sample", made.data, "--dataset", "pku-mmd")
    prep("skeletons", "--rotate", *made.where)
    return made
