"""A small object detector, which finds and names the digits in a 64x64 image."""
