"""Both papers' networks, behind one interface: RGB bytes in, an `Output` out."""

from gleason.training.networks.classifier import Classifier
from gleason.training.networks.common import Output
from gleason.training.networks.segmenter import Segmenter
from gleason.training.recipe import Recipe

__all__ = ["Classifier", "Output", "Segmenter", "TorchNetwork", "build_network"]

TorchNetwork = Segmenter | Classifier


def build_network(recipe: Recipe) -> TorchNetwork:
    return Segmenter(recipe) if recipe.task == "segmentation" else Classifier(recipe)
