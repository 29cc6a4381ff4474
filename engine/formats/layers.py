"""Named volumes and their metadata in one folder, each volume an OME-Zarr 0.5 image."""

import functools
import zlib
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from deepvct.engine.errors import DamagedItem, InputError
from deepvct.engine.formats.files import read_json, replacing
from deepvct.engine.volume import Grid, Volume, triple

_CHUNK_VOXELS = 2**22


class Layers(Mapping[str, Volume]):
    """Named volumes, and metadata about them. A volume may be a function, which reads it when it is first wanted."""

    def __init__(
        self,
        volumes: Mapping[str, Volume | Callable[[], Volume]] | None = None,
        metadata: Mapping[str, Any] | None = None,
        key: str = "",
    ) -> None:
        self._volumes, self.metadata = dict(volumes or {}), dict(metadata or {})
        self.key = key
        """Its name in the store, if it was read from there."""

    @classmethod
    def open(cls, path: Path) -> "Layers":
        attributes = _attributes(path)
        volumes = {name: functools.partial(read_layer, path, name) for name in attributes["layers"]}
        return cls(volumes, attributes["facts"], path.stem)

    def updated(self, other: "Layers") -> "Layers":
        """Return these layers and metadata with another's, which take precedence. Nothing is read."""
        return Layers(self._volumes | other._volumes, self.metadata | other.metadata, self.key)

    def __getitem__(self, name: str) -> Volume:
        if callable(volume := self._volumes[name]):
            volume = self._volumes[name] = volume()
        return volume

    def __contains__(self, name: object) -> bool:
        return name in self._volumes

    def __iter__(self) -> Iterator[str]:
        return iter(self._volumes)

    def __len__(self) -> int:
        return len(self._volumes)


def write_layers(path: Path, layers: Mapping[str, Volume], metadata: Mapping[str, Any]) -> None:
    import zarr
    from zarr.codecs import BloscCodec

    with replacing(path) as partial:
        root = zarr.create_group(str(partial), attributes={"facts": dict(metadata), "layers": list(layers)})
        for name, layer in layers.items():
            data = np.ascontiguousarray(layer.data)
            image = root.create_group(name, attributes={"ome": _ome(layer.grid), "crc32": zlib.crc32(data.data)})
            image.create_array(
                "0",
                data=data,
                chunks=(int(np.clip(_CHUNK_VOXELS // data[0].size, 1, len(data))), *data.shape[1:]),
                compressors=BloscCodec(cname="lz4", clevel=5, shuffle="bitshuffle", typesize=data.itemsize),
                dimension_names=tuple("zyx"),
            )


def read_metadata(path: Path) -> dict[str, Any]:
    return _attributes(path)["facts"]


def read_layer(path: Path, name: str) -> Volume:
    import zarr

    attributes = _attributes(path / name)
    try:
        data = np.asarray(zarr.open_array(str(path / name / "0"), mode="r")[...])
    except Exception:  # Its codecs fail in many ways on a damaged file.
        data = None
    if data is None or zlib.crc32(data.data) != attributes["crc32"]:
        raise damaged(path)
    scale, shift = attributes["ome"]["multiscales"][0]["datasets"][0]["coordinateTransformations"]
    return Volume(data, Grid(data.shape, triple(scale["scale"]), triple(shift["translation"])))


def is_whole(path: Path) -> bool:
    """Whether every layer reads as it was written."""
    try:
        for name in _attributes(path)["layers"]:
            read_layer(path, name)
    except InputError:
        return False
    return True


def _attributes(path: Path) -> dict[str, Any]:
    try:
        return read_json(path / "zarr.json")["attributes"]
    except (OSError, InputError, KeyError, TypeError):
        raise damaged(path) from None


def damaged(path: Path) -> DamagedItem:
    return DamagedItem(f"{path} is missing or damaged. {DamagedItem.REMEDY}")


def _ome(grid: Grid) -> dict[str, Any]:
    axes = [{"name": name, "type": "space", "unit": "millimeter"} for name in "zyx"]
    transforms = [
        {"type": "scale", "scale": list(grid.spacing_mm)},
        {"type": "translation", "translation": list(grid.origin_mm)},
    ]
    datasets = [{"path": "0", "coordinateTransformations": transforms}]
    return {"version": "0.5", "multiscales": [{"axes": axes, "datasets": datasets}]}
