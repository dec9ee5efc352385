"""Training both papers' models. Needs the `train` extra, and is the only importer of torch."""

from importlib.util import find_spec

from gleason.errors import UsageError

if not all(map(find_spec, ("torch", "timm", "accelerate", "onnxscript", "sklearn", "matplotlib"))):
    raise UsageError('training needs more packages: in the repository, run pip install ".[train]"')

from gleason.training.recipe import Recipe, adapting_recipe, load_recipe
from gleason.training.run import run_folder, train

__all__ = ["Recipe", "adapting_recipe", "load_recipe", "run_folder", "train"]
