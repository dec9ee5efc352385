"""A reader for each file format. Each gives a `Source`; `formats.py` chooses among them."""
