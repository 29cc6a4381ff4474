import numpy as np
import pandas as pd
import pytest
import zarr

from deepvct.engine.formats.files import replacing
from deepvct.engine.formats.layers import read_layer, read_metadata, write_layers
from deepvct.engine.formats.tables import write_table
from deepvct.engine.volume import Grid, Volume


def test_layers_come_back_whole_and_are_ome_zarr(tmp_path):
    grid = Grid((3, 4, 5), (1.0, 0.5, 0.25), (10.0, -2.0, 0.125))
    data = np.asfortranarray(np.random.default_rng(0).random(grid.shape, np.float32))[::-1]
    write_layers(tmp_path / "a.zarr", {"image": Volume(data, grid)}, {"kvp": 30})
    layer = read_layer(tmp_path / "a.zarr", "image")
    assert (layer.grid, read_metadata(tmp_path / "a.zarr")) == (grid, {"kvp": 30})
    assert np.array_equal(layer.data, data)
    image = zarr.open_group(tmp_path / "a.zarr" / "image", mode="r")
    (scales,) = image.attrs["ome"]["multiscales"]
    assert [axis["name"] for axis in scales["axes"]] == ["z", "y", "x"]
    assert np.array_equal(image[scales["datasets"][0]["path"]][...], data)


def test_a_write_that_fails_leaves_the_old_file(tmp_path):
    (path := tmp_path / "a.txt").write_text("old")
    with pytest.raises(OSError, match="full"), replacing(path) as partial:
        partial.write_text("ne")
        raise OSError("The disk is full")
    assert [(each.name, each.read_text()) for each in tmp_path.iterdir()] == [("a.txt", "old")]


def test_text_in_a_table_is_never_a_formula(tmp_path):
    write_table(tmp_path / "a.csv", pd.DataFrame({"=name": ["=1+1", "@x", "-2", "ok"], "value": [-1.5, np.nan, 0, 1]}))
    assert (tmp_path / "a.csv").read_text() == "'=name,value\n'=1+1,-1.5\n'@x,\n-2,0.0\nok,1.0\n"
