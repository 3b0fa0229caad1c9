"""The cascade: its two losses, and how it draws. Pixels go from -1 to 1, and noise levels from 0 to 1."""

import math
from collections.abc import Callable, Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers import AutoTokenizer, T5EncoderModel

from text_to_image.unet import SIDE, UNet

TEXT_MODEL, TEXT_WIDTH = "google-t5/t5-small", 512
# The share of captions that is hidden in training, which classifier-free guidance needs.
UNCAPTIONED = 0.1
# The second stage sees its small image through noise, so that it forgives the first stage's flaws.
SMALL_NOISE = 0.1

Denoiser = Callable[[Tensor, Tensor], Tensor]


class TextEncoder:
    """T5 is frozen, so each caption is encoded once."""

    def __init__(self, device: torch.device) -> None:
        self._tokenizer = AutoTokenizer.from_pretrained(TEXT_MODEL)
        self._t5 = T5EncoderModel.from_pretrained(TEXT_MODEL).to(device).eval()
        self._known: dict[str, Tensor] = {}

    @torch.no_grad()
    def __call__(self, captions: Sequence[str]) -> Tensor:
        if new := sorted(set(captions) - self._known.keys()):
            tokens = self._tokenizer(new, padding=True, truncation=True, return_tensors="pt").to(
                self._t5.device
            )
            states, mask = self._t5(**tokens).last_hidden_state, tokens.attention_mask[:, :, None]
            # A sum, not a mean: a word counts the same in a long caption as in a short one.
            self._known |= zip(new, (states * mask).sum(dim=1), strict=True)
        return torch.stack([self._known[caption] for caption in captions])


class Cascade(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.standardise = nn.BatchNorm1d(TEXT_WIDTH, affine=False)
        self.base = UNet(1, 1, width=16, text_width=TEXT_WIDTH)
        self.super_resolution = UNet(5, 4, width=12, text_width=TEXT_WIDTH)

    def losses(self, images: Tensor, text: Tensor) -> dict[str, Tensor]:
        text, small = self.standardise(text), functional.avg_pool2d(images, 2)
        kept = torch.rand(len(text), 1, device=text.device) > UNCAPTIONED
        return {
            "base_loss": _loss(lambda noisy, level: self.base(noisy, level, text * kept), small),
            "super_resolution_loss": _loss(self._enlarger(small, text), images),
        }

    @torch.no_grad()
    def draw(self, text: Tensor, guidance: float = 2.0) -> Tensor:
        text = self.standardise(text)

        def guided(noisy: Tensor, level: Tensor) -> Tensor:
            plain = self.base(noisy, level, torch.zeros_like(text))
            return plain + guidance * (self.base(noisy, level, text) - plain)

        small = _sample(guided, torch.randn(len(text), 1, SIDE, SIDE, device=text.device), steps=12)
        noise = torch.randn(len(text), 1, 2 * SIDE, 2 * SIDE, device=text.device)
        return _sample(self._enlarger(small, text), noise, steps=4)

    def _enlarger(self, small: Tensor, text: Tensor) -> Denoiser:
        small = small + SMALL_NOISE * torch.randn_like(small)

        def denoise(noisy: Tensor, level: Tensor) -> Tensor:
            # Each 2x2 square of pixels becomes four channels, which quarters the work.
            both = torch.cat([functional.pixel_unshuffle(noisy, 2), small], dim=1)
            return functional.pixel_shuffle(small + self.super_resolution(both, level, text), 2)

        return denoise


def _mix(level: Tensor) -> tuple[Tensor, Tensor]:
    """The weights of image and of noise, on a cosine schedule."""
    angle = level.view(-1, 1, 1, 1) * math.pi / 2
    return angle.cos(), angle.sin()


def _loss(denoise: Denoiser, images: Tensor) -> Tensor:
    # Both networks predict the clean image, which takes far fewer steps to learn than the noise.
    level = torch.rand(len(images), device=images.device)
    signal, noise = _mix(level)
    return functional.mse_loss(denoise(signal * images + noise * torch.randn_like(images), level), images)


def _sample(denoise: Denoiser, images: Tensor, steps: int) -> Tensor:
    """DDIM, from pure noise."""
    for level, following in pairwise(torch.linspace(1, 0, steps + 1, device=images.device)):
        clean = denoise(images, level.expand(len(images))).clamp(-1, 1)
        (signal, noise), (next_signal, next_noise) = _mix(level), _mix(following)
        images = next_signal * clean + next_noise * (images - signal * clean) / noise
    return images
