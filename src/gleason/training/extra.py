"""Imported first by whatever needs the `train` extra, to name it if it is missing. Refitting needs none of it."""

from importlib.util import find_spec

from gleason.errors import UsageError, install_command

if not all(map(find_spec, ("torch", "timm", "accelerate", "onnxscript", "sklearn"))):
    raise UsageError(f"this needs more packages: run {install_command('train')}")
