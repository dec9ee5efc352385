"""Turning someone else's patch classifier into a bundle."""
