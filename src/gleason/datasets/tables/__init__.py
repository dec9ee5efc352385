"""Tables as people save them, and the map of a tissue microarray."""
