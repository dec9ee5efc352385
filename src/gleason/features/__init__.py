"""Tile features: the encoders that make them, and our own and other tools' files of them."""
