"""`embed`'s frames a second, beside the library's plain float32 call on each frame."""

import time
from pathlib import Path

import numpy as np
import torch

from smarthome.preprocess import open_shards
from smarthome.preprocess.embeddings.files import EncoderFiles, find_encoder
from smarthome.preprocess.embeddings.recording import choose_frames, embed_clip
from smarthome.preprocess.embeddings.settings import DEFAULT_RATE, ENCODERS
from smarthome.preprocess.embeddings.towers import VisionTower

from .bench import Bench

_CLIPS = 2


class PlainEncoder:
    """As the model's card shows it, but for the crop of the centre, which we leave out."""

    def __init__(self, files: EncoderFiles) -> None:
        import transformers

        whole = transformers.AutoModel.from_pretrained(files.folder).eval()
        self.network = getattr(whole, "vision_model", whole)
        self.group = getattr(self.network.config, "num_frames", 1)
        self.processor = transformers.AutoImageProcessor.from_pretrained(files.folder)

    @torch.no_grad()
    def __call__(self, frames: np.ndarray) -> np.ndarray:
        features, whole_square = [], {"size": {"height": 224, "width": 224}, "do_center_crop": False}
        for start in range(0, len(frames), self.group):
            inputs = self.processor(list(frames[start : start + self.group]), return_tensors="pt", **whole_square)
            features.append(self.network(pixel_values=inputs["pixel_values"].reshape(-1, 3, 224, 224)).pooler_output)
        return torch.cat(features).numpy()


def encoders(bench: Bench, videos: list[Path]) -> None:
    listed, _ = bench.copies(videos[:_CLIPS], 1)
    bench.ours("crops", "--mode", "frame", "--dataset", listed, "--boxes", listed.parent / "boxes")
    torch.set_num_threads(1)
    for name in ENCODERS:
        _compare(bench, name, list(open_shards(bench.work / "shards/clips/crops/frame").values()))


def _compare(bench: Bench, name: str, clips: list) -> None:
    files, features = find_encoder(name), {}
    tower, plain = VisionTower(files, torch.device("cpu")), PlainEncoder(files)

    def timer(key: str, encoder: VisionTower | PlainEncoder) -> float:
        started = time.perf_counter()
        features[key] = np.concatenate([embed_clip(clip, encoder, DEFAULT_RATE).vectors for clip in clips])
        return time.perf_counter() - started

    ours_s, plain_s = bench.in_turns(
        {"ours": lambda: timer("ours", tower), "plain": lambda: timer("plain", plain)}
    ).values()
    frames = sum(len(choose_frames(clip.times_s, DEFAULT_RATE, tower.group)) for clip in clips)
    cosines = torch.cosine_similarity(*(torch.from_numpy(each).float() for each in features.values()))
    precision = str(tower.dtype).removeprefix("torch.")
    print(f"embed --encoder {name}, on one core in {precision}: {frames / ours_s:.2f} frames a second")
    print(f"  the plain float32 call: {frames / plain_s:.2f}; ours is {plain_s / ours_s:.2f}x as fast")
    print(f"  the least cosine between their features: {cosines.min():.4f}", flush=True)
