"""Finding a pretrained model's files, in a folder or on the Hugging Face hub."""

import hashlib
import json
import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from gleason.errors import UsageError
from gleason.features.presets import find_preset

_CONFIGURATIONS = ("config.json", "preprocessor_config.json")
_WEIGHTS = ("*.safetensors", "pytorch_model*.bin")  # in order of preference
_FOLDER_HINT = "or give a folder that holds its config.json and weights"


@dataclass(frozen=True)
class ModelFiles:
    name: str
    """Its name on the hub, or the name of its folder."""
    folder: Path
    trust_remote_code: bool
    """Whether any code among them may be run."""

    @cached_property
    def config(self) -> dict[str, Any]:
        return self.configuration("config.json")

    @property
    def is_transformers(self) -> bool:
        return "model_type" in self.config

    @property
    def weights_gb(self) -> float:
        """In full precision, in which they are loaded however they are stored."""
        is_half = "16" in str(self.config.get("dtype") or self.config.get("torch_dtype"))
        return sum(path.stat().st_size for path in _weights_in(self.folder)) / (0.5e9 if is_half else 1e9)

    @cached_property
    def checksum(self) -> str:
        """Of the weights and their configuration."""
        digest = hashlib.sha256()
        for path in (*(self.folder / name for name in _CONFIGURATIONS), *_weights_in(self.folder)):
            if path.exists():
                with path.open("rb") as file:
                    digest.update(hashlib.file_digest(file, "sha256").digest())
        return digest.hexdigest()

    @property
    def terms(self) -> str:
        """The licence that its model card or configuration names."""
        readme = self.folder / "README.md"
        text = readme.read_text(encoding="utf-8", errors="replace") if readme.exists() else ""
        stated = re.search(r"^license: *(\S.*)$", text, re.MULTILINE)
        return stated[1].strip() if stated else self.config.get("pretrained_cfg", {}).get("license") or "Not stated"

    def configuration(self, name: str) -> dict[str, Any]:
        """One of its JSON files, which is empty if there is none."""
        path = self.folder / name
        try:
            return dict(json.loads(path.read_bytes())) if path.exists() else {}
        except (ValueError, TypeError) as error:
            raise UsageError(f"{path} is not a JSON object: {error}") from error


def find_model(name: str, *, trust_remote_code: bool = False) -> ModelFiles:
    """The files of a folder, a hub name or a timm name. They are downloaded unless the hub's cache has them."""
    if Path(name).is_dir():
        folder = Path(name).resolve()
        files = ModelFiles(_name_of(folder), folder, trust_remote_code)
    else:
        repository = _repository(name)
        folder = _cached(repository, trust_remote_code) or _download(repository, trust_remote_code)
        files = ModelFiles(repository, folder, trust_remote_code)
    if not (files.is_transformers or "architecture" in files.config) or not _weights_in(files.folder):
        raise UsageError(
            f"{name} is neither a timm nor a transformers model: it needs config.json, "
            "and model.safetensors or pytorch_model.bin"
        )
    return files


def _name_of(folder: Path) -> str:
    """The hub's cache keeps a model in `models--OWNER--NAME/snapshots/REVISION`."""
    cached = re.search(r"/models--([^/]+)--([^/]+)/snapshots/[^/]+$", folder.as_posix())
    return f"{cached[1]}/{cached[2]}" if cached else folder.name


def _weights_in(folder: Path) -> list[Path]:
    return next(filter(None, (sorted(folder.glob(pattern)) for pattern in _WEIGHTS)), [])


def _repository(name: str) -> str:
    name = name.removeprefix("hf-hub:").removeprefix("hf_hub:")
    if re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", name):
        return name
    if preset := find_preset(name):
        return preset.name
    import timm  # slow to load, and only a bare name needs its list

    if timm.is_model(name) and (not name.partition(".")[2] or name in timm.list_pretrained()):
        known = timm.models.get_pretrained_cfg(name)
        if known and known.hf_hub_id:
            return known.hf_hub_id
    raise UsageError(
        f"the encoder {name!r} is not a folder, a hub name such as owkin/phikon, or a timm model with weights"
    )


def _cached(repository: str, with_code: bool) -> Path | None:
    from huggingface_hub import try_to_load_from_cache

    config = try_to_load_from_cache(repository, "config.json")
    folder = Path(config).parent if isinstance(config, str) else None
    if folder and _weights_in(folder) and not (with_code and not any(folder.glob("*.py"))):
        return folder
    return None


def _download(repository: str, with_code: bool) -> Path:
    from huggingface_hub import errors, snapshot_download

    small_files = ["*.json", "README.md", *(["*.py"] if with_code else [])]
    try:
        for weights in _WEIGHTS:
            folder = Path(snapshot_download(repository, allow_patterns=[*small_files, weights], ignore_patterns="*/*"))
            if _weights_in(folder):
                break
    except errors.GatedRepoError as error:
        raise UsageError(
            f"{repository} is gated: accept its terms at https://huggingface.co/{repository}, "
            "log in with `hf auth login`, and run this again"
        ) from error
    except errors.RepositoryNotFoundError as error:
        raise UsageError(
            f"the hub has no model {repository} that you can see: check the name, log in with `hf auth login` "
            f"if it is private, {_FOLDER_HINT}"
        ) from error
    except Exception as error:  # the hub and its HTTP client each raise their own
        raise UsageError(
            f"{repository} cannot be downloaded ({str(error).splitlines()[0][:200]}). Check the connection; if it is "
            f"gated, accept its terms at https://huggingface.co/{repository} and run `hf auth login`; {_FOLDER_HINT}"
        ) from error
    return folder
