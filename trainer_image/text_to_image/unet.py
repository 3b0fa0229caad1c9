"""A two-level U-Net, steered by a noise level and a caption's embedding."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

SIDE, STEERING = 14, 128


class Block(nn.Module):
    """A residual block whose features the steering vector scales and shifts."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.first = nn.Conv2d(width, width, 3, padding=1)
        self.norm = nn.GroupNorm(4, width)
        self.steer = nn.Linear(STEERING, 2 * width)
        self.second = nn.Conv2d(width, width, 3, padding=1)

    def forward(self, features: Tensor, steering: Tensor) -> Tensor:
        scale, shift = self.steer(steering)[:, :, None, None].chunk(2, dim=1)
        return features + self.second(functional.silu(self.norm(self.first(features)) * (1 + scale) + shift))


class UNet(nn.Module):
    """Maps `inputs` channels of 14x14 to `outputs` channels."""

    def __init__(self, inputs: int, outputs: int, width: int, text_width: int) -> None:
        super().__init__()
        self.level = nn.Sequential(nn.Linear(16, STEERING), nn.SiLU(), nn.Linear(STEERING, STEERING))
        self.text = nn.Sequential(nn.Linear(text_width, STEERING), nn.SiLU(), nn.Linear(STEERING, STEERING))
        self.enter = nn.Conv2d(inputs, width, 3, padding=1)
        self.down = nn.Conv2d(width, 2 * width, 4, stride=2, padding=1)
        # Stands in for attention: it sees the whole image at once, for far less arithmetic.
        flat = 2 * width * (SIDE // 2) ** 2
        self.gather = nn.Linear(flat, STEERING)
        self.scatter = nn.Linear(STEERING, flat)
        self.middle = Block(2 * width)
        self.up = nn.Sequential(nn.Conv2d(2 * width, 4 * width, 1), nn.PixelShuffle(2))
        self.last = Block(width)
        self.leave = nn.Conv2d(width, outputs, 3, padding=1)

    def forward(self, images: Tensor, level: Tensor, text: Tensor) -> Tensor:
        angles = level[:, None] * torch.arange(1, 9, device=level.device) * math.pi / 2
        steering = self.level(torch.cat([angles.sin(), angles.cos()], dim=1)) + self.text(text)
        fine = self.enter(images)
        coarse = self.down(functional.silu(fine))
        steering = functional.silu(steering + self.gather(coarse.flatten(1)))
        coarse = self.middle(coarse + self.scatter(steering).view_as(coarse), steering)
        return self.leave(self.last(fine + self.up(coarse), steering))
