"""A small Imagen: frozen T5, a diffusion U-Net for 14x14 images, and another that doubles their size."""
