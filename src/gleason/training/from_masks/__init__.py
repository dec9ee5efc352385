"""Training a whole network on pixels whose classes are known."""
