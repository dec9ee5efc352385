"""Model bundles, and the two kinds of model that examine a slide: one of pixels, and one of features."""

from gleason.models.bundle import Bundle, load_bundle, record_patients, run_folder, save_bundle
from gleason.models.encoders import encoder_of
from gleason.models.feature_model import FeatureModel
from gleason.models.loading import load_model, model_for_run
from gleason.models.model import Model
from gleason.models.pixel_model import PixelModel

__all__ = [
    "Bundle",
    "FeatureModel",
    "Model",
    "PixelModel",
    "encoder_of",
    "load_bundle",
    "load_model",
    "model_for_run",
    "record_patients",
    "run_folder",
    "save_bundle",
]
