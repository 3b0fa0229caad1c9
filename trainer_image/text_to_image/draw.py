"""Draws captions with a trained cascade, one column each.

python -m text_to_image.draw FOLDER/cascade.safetensors out.png "a handwritten seven" "the digit two"
"""

import argparse
from collections.abc import Sequence

import torch
from PIL import Image
from safetensors.torch import load_file

from text_to_image.cascade import Cascade, TextEncoder


def sheet(cascade: Cascade, encode: TextEncoder, captions: Sequence[str], rows: int = 8) -> Image.Image:
    images = cascade.eval().draw(encode([*captions] * rows))
    grid = images.view(rows, len(captions), 28, 28).transpose(1, 2).reshape(rows * 28, -1)
    return Image.fromarray(((grid + 1) * 127.5).clamp(0, 255).byte().cpu().numpy())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("weights")
    parser.add_argument("picture")
    parser.add_argument("captions", nargs="+")
    flags = parser.parse_args()
    cascade = Cascade()
    cascade.load_state_dict(load_file(flags.weights))
    sheet(cascade, TextEncoder(torch.device("cpu")), flags.captions).save(flags.picture)


if __name__ == "__main__":
    main()
