"""From a folder's reviews to a better model, with a verdict on patients who were set aside. It needs no torch."""
