"""The first half of a pretrained ResNet-18, under a head that works like CenterNet's.

The image is a grid of cells. The cell that holds an object's centre predicts its label and its box.
"""

import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn import functional

from detector.load import MAX_OBJECTS, SIDE

WEIGHTS = "timm/resnet18.a1_in1k"
CELL, LABELS = 8, 10
GRID = SIDE // CELL


class Block(nn.Module):
    """Its parts are named as in the file of weights."""

    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        stride = width // inputs
        self.conv1, self.bn1 = nn.Conv2d(inputs, width, 3, stride, 1, bias=False), nn.BatchNorm2d(width)
        self.conv2, self.bn2 = nn.Conv2d(width, width, 3, 1, 1, bias=False), nn.BatchNorm2d(width)
        self.downsample = nn.Sequential()
        if stride > 1:
            self.downsample.extend([nn.Conv2d(inputs, width, 1, stride, bias=False), nn.BatchNorm2d(width)])

    def forward(self, features: Tensor) -> Tensor:
        change = self.bn2(self.conv2(self.bn1(self.conv1(features)).relu()))
        return (self.downsample(features) + change).relu()


class Detector(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.conv1, self.bn1 = nn.Conv2d(3, 64, 7, 2, 3, bias=False), nn.BatchNorm2d(64)
        self.layer1 = nn.Sequential(Block(64, 64), Block(64, 64))
        self.layer2 = nn.Sequential(Block(64, 128), Block(128, 128))
        pretrained = load_file(hf_hub_download(WEIGHTS, "model.safetensors"))
        self.load_state_dict({name: pretrained[name] for name in self.state_dict()})
        self.head = nn.Sequential(
            nn.Conv2d(128, 64, 3, padding=1), nn.BatchNorm2d(64), nn.ReLU(), nn.Conv2d(64, 5 + LABELS, 1)
        )
        # Few cells hold an object.
        nn.init.constant_(self.head[-1].bias[:1], -3)

    def frozen(self, images: Tensor) -> Tensor:
        """The layers that are not tuned. Pixels go from 0 to 255."""
        pixels = (images[:, None].expand(-1, 3, -1, -1) / 255 - 0.45) / 0.225
        return self.layer1(functional.max_pool2d(self.bn1(self.conv1(pixels)).relu(), 3, 2, 1))

    def cells(self, features: Tensor) -> Tensor:
        """For each cell: whether it holds a centre, the centre within it, the size, and each label's score."""
        return self.head(self.layer2(features)).permute(0, 2, 3, 1)

    def loss(self, features: Tensor, objects: Tensor) -> Tensor:
        cells, real = self.cells(features), objects[:, :, 4] >= 0
        image, (start, end, label) = real.nonzero()[:, 0], objects[real].split(2, dim=1)
        centre, size = (start + end) / 2 / CELL, (end - start) / CELL
        column, row = centre.long().unbind(dim=1)
        occupied = torch.zeros_like(cells[..., 0])
        occupied[image, row, column] = 1
        chosen = cells[image, row, column]
        return (
            20 * functional.binary_cross_entropy_with_logits(cells[..., 0], occupied)
            + 4 * functional.l1_loss(chosen[:, 1:5], torch.cat([centre.frac() - 0.5, size.log() - 1], dim=1))
            + functional.cross_entropy(chosen[:, 5:], label[:, 0].long())
        )

    def forward(self, images: Tensor) -> Tensor:
        """For each image, its likeliest objects: left, top, right, bottom, label and confidence."""
        cells = self.cells(self.frozen(images))
        confidence = cells[..., 0].sigmoid()
        # An object is reported once: by the cell that is surer than all its neighbours.
        peaks = confidence * (confidence == functional.max_pool2d(confidence[:, None], 3, 1, 1)[:, 0])
        confidence, place = peaks.flatten(1).topk(MAX_OBJECTS)
        chosen = cells.flatten(1, 2).gather(1, place[..., None].expand(-1, -1, 5 + LABELS))
        centre = (torch.stack([place % GRID, place // GRID], dim=2) + 0.5 + chosen[..., 1:3]) * CELL
        half = (chosen[..., 3:5] + 1).exp() * CELL / 2
        label = chosen[..., 5:].argmax(dim=2, keepdim=True).float()
        return torch.cat([centre - half, centre + half, label, confidence[..., None]], dim=2)
