"""What `--device` means to preparation, which can use every GPU at once."""

import torch

from smarthome.data_manifests import SmarthomeError


def devices_named(name: str) -> list[torch.device]:
    if name.startswith("cuda") and not torch.cuda.is_available():
        raise SmarthomeError("--device cuda: torch sees no GPU here")
    if name in ("auto", "cuda"):
        return [torch.device("cuda", number) for number in range(torch.cuda.device_count())] or [torch.device("cpu")]
    return [torch.device(name)]
