"""Both papers' networks, behind one interface: RGB bytes in, an `Output` out."""

from gleason.training.networks.classifier import Classifier
from gleason.training.networks.common import Output
from gleason.training.networks.segmenter import Segmenter
from gleason.training.recipe import Recipe

__all__ = ["Classifier", "Network", "Output", "Segmenter", "build_network"]

Network = Segmenter | Classifier


def build_network(recipe: Recipe) -> Network:
    return Segmenter(recipe) if recipe.task == "segmentation" else Classifier(recipe)
