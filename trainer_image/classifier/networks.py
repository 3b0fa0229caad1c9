"""The networks. Images are N x 1 x 28 x 28, from 0 to 1."""

import torch
from torch import Tensor, nn

# Far below the 224 pixels that the backbones were trained on, but digits have little detail.
BACKBONE_SIDE = 56


def small() -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(1, 16, 5),
        nn.MaxPool2d(2),
        nn.ReLU(),
        nn.Conv2d(16, 32, 5),
        nn.MaxPool2d(2),
        nn.ReLU(),
        nn.Flatten(),
        nn.Linear(32 * 4 * 4, 10),
    )


def head(width: int) -> nn.Module:
    return nn.Sequential(nn.BatchNorm1d(width, affine=False), nn.Linear(width, 10))


class Backbone:
    """A frozen image model from Hugging Face, which turns images into rows of features."""

    def __init__(self, name: str, device: torch.device) -> None:
        # Imported here because it takes seconds, and the small network does without.
        from transformers import AutoModel

        self._model = AutoModel.from_pretrained(name).to(device).eval()

    @torch.no_grad()
    def __call__(self, images: Tensor) -> Tensor:
        rows = []
        for batch in images.split(50):
            enlarged = nn.functional.interpolate(batch, BACKBONE_SIDE, mode="bilinear")
            # Roughly ImageNet's mean and deviation.
            pixels = (enlarged.expand(-1, 3, -1, -1) - 0.45) / 0.225
            rows.append(self._model(pixels).pooler_output.flatten(1))
        return torch.cat(rows)
