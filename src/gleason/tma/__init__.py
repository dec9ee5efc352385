"""Tissue microarrays: finding the cores, sorting them into a grid, and fitting a map of patients to it."""

from gleason.tma.layout import Layout, Position, lay_out
from gleason.tma.spots import Spots, find_spots

__all__ = ["Layout", "Position", "Spots", "find_spots", "lay_out"]
