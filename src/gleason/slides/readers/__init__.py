"""A reader for each file format. Each gives a `Source`; the table in `../formats.py` says which reads what."""
