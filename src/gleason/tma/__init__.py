"""Tissue microarrays: finding the cores, sorting them into a grid, and fitting a map of patients to it."""
