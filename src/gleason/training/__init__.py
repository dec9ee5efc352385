"""Making models: training, refitting and converting them. The only importer of torch.

`run.train` splits the patients, has a `Method` fit a model on each split, and calibrates the result. Both methods,
`from_masks` and `from_scores`, use the one `loop`. What a network is asked to learn is in `objectives`.
"""

from gleason.training.recipe import load_recipe

__all__ = ["load_recipe"]
