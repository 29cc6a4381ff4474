"""Pretrained weights, by name from the Hugging Face hub or from a folder. Only safetensors files are read."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from deepvct.engine.errors import InputError
from deepvct.engine.formats.images import content_hash

if TYPE_CHECKING:
    from torch import nn

_FILE = "model.safetensors"


@dataclass(frozen=True)
class Weights:
    origin: str
    """For the report: where they came from, or why they could not be had."""
    path: Path | None = None
    key: str | None = None


def is_hub_name(name: str) -> bool:
    return bool(re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", name)) and not name.endswith(".safetensors")


def find_weights(name: str) -> Weights:
    """Locate weights by ``owner/model``, or by the path of a safetensors file or of a folder that holds one."""
    if is_hub_name(name):
        from huggingface_hub import hf_hub_download

        try:
            path = Path(hf_hub_download(name, _FILE))
        except Exception as error:  # The hub, the network and the cache each fail in their own way.
            return Weights(f"{name} could not be had from the Hugging Face hub ({type(error).__name__})")
        return Weights(f"{name} on the Hugging Face hub, revision {path.parent.name[:12]}", path, content_hash(path))
    weight_files = [path for path in (Path(name), *Path(name).glob("*.safetensors")) if path.is_file()]
    if len(weight_files) != 1:
        return Weights(f"{Path(name).name} is no file, and no folder with one safetensors file")
    key = content_hash(weight_files[0])
    return Weights(f"the file {weight_files[0].name}, digest {key[:12]}", weight_files[0], key)


def load_backbone(backbone: "nn.Module", path: Path) -> None:
    """Fill every weight of a backbone from a file, in which it may stand under a prefix and beside other parts."""
    from safetensors import SafetensorError
    from safetensors.torch import load_file

    try:
        checkpoint = load_file(path)
    except SafetensorError as error:
        raise InputError(f"{path} is no whole safetensors file ({error}). Fetch it again.") from None
    wanted = {name: value for name, value in backbone.state_dict().items() if not name.endswith("num_batches_tracked")}
    first = next(iter(wanted))
    prefix = min((name.removesuffix(first) for name in checkpoint if name.endswith(first)), key=len, default="")
    stages = {name.split(".")[0] for name in wanted if name.startswith("layer")}
    backbone_weights = {
        name.removeprefix(prefix): value for name, value in checkpoint.items() if name.startswith(prefix)
    }
    unfit = [
        name
        for name, value in wanted.items()
        if name not in backbone_weights or backbone_weights[name].shape != value.shape
    ]
    unfit += [name for name in backbone_weights if name.split(".")[0] in stages and name not in backbone.state_dict()]
    if unfit:
        raise InputError(f"{path} holds another network's weights: '{unfit[0]}' does not fit. Name this network's.")
    backbone.load_state_dict(backbone.state_dict() | {name: backbone_weights[name] for name in wanted})
