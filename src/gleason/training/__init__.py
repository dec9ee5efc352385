"""Making models: training, refitting and converting them. The only importer of torch.

`run.train` splits the patients, has a `Method` fit a model on each split, and calibrates the result. Both methods,
`from_masks` and `from_scores`, use the one `loop`. What a network is asked to learn is in `objectives`.
"""

from importlib.util import find_spec

from gleason.errors import UsageError, install_command
from gleason.training.recipe import load_recipe

__all__ = ["load_recipe"]

if not all(map(find_spec, ("torch", "timm", "accelerate", "onnxscript", "sklearn", "matplotlib"))):
    raise UsageError(f"this needs more packages: run {install_command('train')}")
