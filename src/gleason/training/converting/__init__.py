"""Turning someone else's patch classifier into a bundle."""

import gleason.training.extra  # noqa: F401
