import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

from smarthome.preprocess import open_shards
from smarthome.preprocess.detection import boxes
from smarthome.training.data import loader
from smarthome.training.runs import checkpoints
from smarthome.training.runs.predictions import read_predictions
from tests.preprocess.test_detectors import seeded_network

from .helpers import CLASSIFIERS, block_clip, clip_list, prep, read_json, train

pytestmark = pytest.mark.gpu
CLIP = "Walk_p02_r00_v01_c02"


@pytest.mark.parametrize("model", CLASSIFIERS)
def test_every_classifier_trains_in_mixed_precision_and_predicts_alike_on_a_cpu(sample, encoder, model):
    field = "litegcn.mixed_precision" if model == "fusion" else "mixed_precision"
    sample.train(model, "--run", "run", "--device", "cuda", "--epochs", 2, "--set", f"{field}=true", "--jobs", 3)
    assert read_json("run/metrics.json")["training"]["device"] == torch.cuda.get_device_name()
    stored, files = (
        read_predictions(Path("run"), True),
        [sample.data / kind / f"{CLIP}.{kind}" for kind in ("mp4", "json")],
    )
    (result,) = json.loads(train("predict", "run", *files, "--device", "cpu", "--encoder", encoder, "--json").stdout)
    np.testing.assert_allclose(
        [result["scores"][name] for name in stored.classes], stored.scores[stored.clips.index(CLIP)], atol=1e-3
    )


def test_two_person_data_trains_in_mixed_precision(untrimmed):
    for model in ("lstm", "dv-mhnet", "litegcn"):
        assert "accuracy" in untrimmed.train(model, "--device", "cuda", "--set", "mixed_precision=true").stdout


@pytest.mark.filterwarnings("error:RNN module weights are not part of single contiguous chunk")
def test_the_averaged_lstm_is_flat_for_cudnn(sample):
    assert "accuracy" in sample.train("lstm", "--device", "cuda", "--set", "average_weights=true").stdout


def test_a_run_begun_on_a_cpu_goes_on_in_float16(sample, monkeypatch):
    def interrupt(folder, state):
        save(folder, state)
        raise OSError("interrupted")

    options, save = ["--run", "run", "--epochs", 2, "--set", "mixed_precision=true"], checkpoints.save_resume_state
    with monkeypatch.context() as patch:
        patch.setattr(checkpoints, "save_resume_state", interrupt)
        sample.train("stgcn", *options, status=1)
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda **_: False)
    assert "after epoch 1" in sample.train("stgcn", *options, "--device", "cuda").stderr


def test_loader_threads_stand_in_for_processes_in_a_small_shared_memory(sample, monkeypatch):
    monkeypatch.setattr(loader, "fits_shared_memory", lambda _: False)
    assert "accuracy" in sample.train("i3d", "--device", "cuda", "--jobs", 3).stdout


def test_segments_trains(untrimmed):
    assert "mAP" in untrimmed.train("segments", "--device", "cuda").stdout


def test_a_compiled_model_learns(sample):
    sample.train("litegcn", "--run", "run", "--device", "cuda", "--compile", "--epochs", 60, "--set", "batch=16")
    assert read_json("run/metrics.json")["test"]["accuracy"] > 0.8


def test_half_precision_detection_from_several_decoders_gives_the_cpus_boxes():
    seeded_network("ssd")
    for name in "abcd":
        block_clip(name, [(30 + n, 30) for n in range(4)])
    options = [
        *clip_list("label,video", *(f"x,{name}.mp4" for name in "abcd")),
        "--detector",
        "ssd",
        "--weights",
        "weights.pth",
    ]
    for device in ("cpu", "cuda"):
        prep("detect", *options, "--device", device, "--name", device, "--jobs", 4)
    on_cpu, on_gpu = (
        open_shards(f"shards/own/detections/{device}")["d"].detections.at(0) for device in ("cpu", "cuda")
    )
    assert boxes.iou(on_cpu[0], on_gpu).max() > 0.95


def test_features_from_batches_on_a_gpu_are_those_of_a_cpu(sample, encoder):
    shutil.copytree(sample.shards, "shards")
    prep("embed", "--encoder", encoder, "--name", "gpu", "--device", "cuda", "--jobs", 4)
    prep("embed", "--encoder", encoder, "--name", "cpu", "--device", "cpu")
    on_gpu, on_cpu = (open_shards(f"shards/smarthome/embeddings/{name}") for name in ("gpu", "cpu"))
    for name in on_cpu:
        pair = (torch.from_numpy(clips[name].vectors).float() for clips in (on_gpu, on_cpu))
        assert torch.cosine_similarity(*pair).min() > 0.99
