"""Drawn tissue with a known mask. It proves that the software works, and says nothing about accuracy."""

from gleason.synthetic.biopsy import draw_biopsy, write_pyramid
from gleason.synthetic.tissue import draw_tissue

__all__ = ["draw_biopsy", "draw_tissue", "write_pyramid"]
