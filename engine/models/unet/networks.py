"""The networks. Each turns (batch, channels, z, y, x) of any size into (batch, z, y, x) log-odds."""

import math
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from deepvct.engine.models.custom import CustomNetwork
from deepvct.engine.models.data import Runtime
from deepvct.engine.models.unet.settings import UNetSettings

_FIRST_LOG_ODDS = -1.5
"""Training starts from about the share of positives that there is."""


def _unit(inputs: int, outputs: int, stride: tuple[int, int, int] = (1, 1, 1)) -> nn.Sequential:
    convolution = nn.Conv3d(inputs, outputs, 3, stride, padding=1, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm3d(outputs), nn.ReLU(inplace=True))


def _padded(volume: Tensor, cell: tuple[int, int, int], least: tuple[int, int, int]) -> Tensor:
    """Fill up to whole cells, and to enough of them that the coarsest level has something to normalise over."""
    sides = zip(volume.shape[2:], cell, least, strict=True)
    extra = [max(size + -size % step, count * step) - size for size, step, count in sides]
    return functional.pad(volume, (0, extra[2], 0, extra[1], 0, extra[0])) if any(extra) else volume


class Gate(nn.Module):
    """Products of filters along the rays and the sweep. Focus shows in products, which a ReLU learns slowly."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        convolution = nn.Conv3d(inputs, 2 * outputs, (3, 3, 1), padding=(1, 1, 0), bias=False)
        self.filters = nn.Sequential(convolution, nn.BatchNorm3d(2 * outputs))

    def forward(self, features: Tensor) -> Tensor:
        values, gates = self.filters(features).chunk(2, dim=1)
        return values * functional.silu(gates)


class Block(nn.Module):
    """A residual convolution that also sees the mean of each column, since the planes must share one shadow."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.column = nn.Conv3d(channels, channels, 1)
        self.change = _unit(channels, channels)

    def forward(self, features: Tensor) -> Tensor:
        features = features + self.column(features.mean(dim=2, keepdim=True))
        return features + self.change(features)


class FastUNet(nn.Module):
    """A U-Net that does no work on single voxels, where a processor is slowest.

    Cells of 4 x 2 x 2 voxels are folded into channels, and unfolded at the end. Coarser levels keep every plane,
    since depth is what is hard. Skips are added, not concatenated.
    """

    CELL = (4, 2, 2)

    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        widths = (3 * width // 2, 2 * width, 3 * width)
        self.first = Gate(inputs * math.prod(self.CELL), widths[0])
        self.downs = nn.ModuleList(
            nn.Sequential(_unit(fine, coarse, stride=(1, 2, 2)), Block(coarse)) for fine, coarse in pairwise(widths)
        )
        self.narrows = nn.ModuleList(nn.Conv3d(coarse, fine, 1) for fine, coarse in pairwise(widths))
        self.ups = nn.ModuleList(Block(level_width) for level_width in widths[:-1])
        self.last = nn.Conv3d(widths[0], math.prod(self.CELL), 1)

    def forward(self, images: Tensor) -> Tensor:
        planes, rows, columns = images.shape[2:]
        cells = _padded(images, self.CELL, least=(1, 5, 1))
        for axis, side in zip((2, 4, 6), self.CELL, strict=True):
            cells = cells.unflatten(axis, (-1, side))
        levels = [self.first(cells.permute(0, 2, 4, 6, 1, 3, 5, 7).flatten(4).permute(0, 4, 1, 2, 3))]
        for down in self.downs:
            levels.append(down(levels[-1]))
        features = levels.pop()
        for narrow, up in zip(self.narrows[::-1], self.ups[::-1], strict=True):
            skip = levels.pop()
            features = up(skip + functional.interpolate(narrow(features), skip.shape[2:]))
        cells = self.last(features).unflatten(1, self.CELL).permute(0, 4, 1, 5, 2, 6, 3)
        return cells.flatten(5, 6).flatten(3, 4).flatten(1, 2)[:, :planes, :rows, :columns]


class PaperUNet(nn.Module):
    """The density study's: four levels of two convolutions with leaky ReLU, max pooling, and upsampling.

    The study does not give its widths or normalisation; those here are nnU-Net's. In 2D it sees each plane alone.
    """

    def __init__(self, inputs: int, width: int, in_2d: bool) -> None:
        super().__init__()
        convolution, norm = (nn.Conv2d, nn.InstanceNorm2d) if in_2d else (nn.Conv3d, nn.InstanceNorm3d)

        def pair(inputs: int, outputs: int) -> nn.Sequential:
            layers: list[nn.Module] = []
            for channels in (inputs, outputs):
                layers += [convolution(channels, outputs, 3, padding=1), norm(outputs, affine=True)]
                layers.append(nn.LeakyReLU(inplace=True))
            return nn.Sequential(*layers)

        widths, self.in_2d = [width * 2**level for level in range(5)], in_2d
        self.downs = nn.ModuleList(pair(fine, coarse) for fine, coarse in pairwise([inputs, *widths]))
        self.narrows = nn.ModuleList(convolution(coarse, fine, 3, padding=1) for fine, coarse in pairwise(widths))
        self.ups = nn.ModuleList(pair(2 * level_width, level_width) for level_width in widths[:-1])
        self.last = convolution(width, 1, 1)

    def forward(self, images: Tensor) -> Tensor:
        batch, _, planes, rows, columns = images.shape
        images = _padded(images, (1 if self.in_2d else 16, 16, 16), least=(1, 2, 1))
        levels = [self.downs[0](images.transpose(1, 2).flatten(0, 1) if self.in_2d else images)]
        for down in self.downs[1:]:
            levels.append(down((functional.max_pool2d if self.in_2d else functional.max_pool3d)(levels[-1], 2)))
        features = levels.pop()
        for narrow, up in zip(self.narrows[::-1], self.ups[::-1], strict=True):
            features = up(torch.cat([levels.pop(), narrow(functional.interpolate(features, scale_factor=2))], dim=1))
        return self.last(features).reshape(batch, *images.shape[2:])[:, :planes, :rows, :columns]


def build_network(spec: UNetSettings, inputs: int, runtime: Runtime) -> nn.Module:
    if spec.needs_code:
        return nn.Sequential(CustomNetwork(runtime, inputs, 1, per_voxel=True), nn.Flatten(0, 1))
    in_2d = spec.network == "slice"
    network = FastUNet(inputs, spec.width) if spec.network == "fast" else PaperUNet(inputs, spec.width, in_2d)
    nn.init.constant_(network.get_parameter("last.bias"), _FIRST_LOG_ODDS)
    return network.to(memory_format=torch.channels_last if in_2d else torch.channels_last_3d)
