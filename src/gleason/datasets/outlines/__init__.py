"""Outlines and masks that were drawn in other programs, and what their classes mean."""
