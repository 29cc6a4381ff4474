"""A breast's lesions and benign look-alikes. They are placed at rest, so that every view shows the same ones."""

from dataclasses import replace

import numpy as np
from scipy import special

from deepvct.engine.kernels.device import Device
from deepvct.engine.phantoms import lifelike
from deepvct.engine.phantoms.anatomical.parenchyma import Parenchyma
from deepvct.engine.phantoms.anatomical.placing import Placed
from deepvct.engine.phantoms.anatomical.population import Stream
from deepvct.engine.phantoms.anatomical.settings import AnatomicalSettings
from deepvct.engine.phantoms.insertion import Shape, insert, with_ladder
from deepvct.engine.phantoms.lesions import no_room, room_needed_mm, with_lesions
from deepvct.engine.phantoms.masses import directions_at_random
from deepvct.engine.phantoms.phantom import Phantom
from deepvct.engine.phantoms.spec import Calcifications, Lesions, Masses

_CANDIDATES = 6000
_EARLIEST = 0.1
"""Lesions arise in this fraction of the breast, which is gland at most densities. So no density moves them."""
_IN_FAT = 0.01
"""How likely a lesion is to arise in fat, beside the same volume of the gland."""
_CLEARANCE_MM = 1.0
_LARGEST_RADIUS = 0.21
"""As a fraction of the breast's usual thickness."""
_NODE_RADII_MM, _SPECK_MM, _SPECK_SPREAD = (2.0, 4.0), 0.45, 0.45


def with_findings(phantom: Phantom, placed: Placed, spec: AnatomicalSettings, device: Device) -> Phantom:
    """Return a grown breast with its benign findings, and with its lesions if it has them."""
    has_lesions = placed.breast.has_lesions and any(group.number for group in spec.lesion_groups)
    if not (has_lesions or spec.benign.lymph_nodes or spec.benign.calcifications):
        return phantom
    room = RoomAtRest(placed)
    phantom = _with_lookalikes(replace(phantom, labels=device.get(phantom.labels)), spec, room)
    if not has_lesions:
        return phantom
    return with_lesions(phantom, spec, placed.breast.rng(Stream.LESIONS), room=None if spec.places_by_view else room)


class RoomAtRest:
    """Places at rest, which must suit the breast in each usual pose. So no view or thickness changes the choice."""

    def __init__(self, placed: Placed) -> None:
        breast, parenchyma = placed.breast, Parenchyma.of(placed.breast)
        rng, self.placed = breast.rng(Stream.PLACES), placed
        ball = directions_at_random(_CANDIDATES, rng) * np.cbrt(rng.random((_CANDIDATES, 1)))
        ball[:, 2] = np.abs(ball[:, 2])
        self.points = (ball * parenchyma.semi_axes_mm).T
        scores = parenchyma.earliness(self.points)
        edge = np.quantile(scores, 1 - _EARLIEST)
        self.in_gland = _IN_FAT + special.expit(4 * (scores - edge))
        usual = [Placed.of(breast, AnatomicalSettings(view=view)) for view in ("CC", "MLO")]
        usual += [Placed.of(breast, AnatomicalSettings(view="ML")), Placed.of(breast, AnatomicalSettings(hanging=True))]
        places = [view.from_rest(self.points) for view in usual]
        self._in_views = np.array(places[:2])
        self._depths_mm = np.min([view.depth_mm(at) for view, at in zip(usual, places, strict=True)], axis=0)
        self._taken: list[tuple[int, float]] = []
        self.largest_radius_mm = _LARGEST_RADIUS * breast.usual_thickness_mm

    def place(
        self, shape: Shape, radius_mm: float, group: Lesions, index: int, rng: np.random.Generator
    ) -> tuple[Shape, np.ndarray]:
        extent = room_needed_mm(shape)
        # A cluster is as soft as the tissue round it, and is flattened with that.
        weights = self.in_gland * self.fits(
            max(extent * (0.5 if isinstance(group, Calcifications) else 1), group.margin_mm)
        )
        for other, other_extent in self._taken:
            offsets = self._in_views - self._in_views[..., other, None]
            weights *= (np.linalg.norm(offsets, axis=1) >= extent + other_extent).all(axis=0)
            weights *= (np.linalg.norm(offsets[:, 1:], axis=1) >= group.apart_mm).all(axis=0)
        if not weights.any():
            raise no_room(group, index, extent)
        self._taken.append((chosen := int(rng.choice(_CANDIDATES, p=weights / weights.sum())), extent))
        carried, centre = self.carried(shape, chosen)
        return (shape if group.same_shape else carried), centre

    def fits(self, extent_mm: float) -> np.ndarray:
        """Return which of the points have that much room round them."""
        return self._depths_mm >= extent_mm + _CLEARANCE_MM

    def carried(self, shape: Shape, chosen: int) -> tuple[Shape, np.ndarray]:
        """Return a shape at one of the points, as it lies in the view at hand, and its centre there."""
        point = self.points[:, chosen]
        if isinstance(shape, lifelike.LifelikeMass | lifelike.VariedSpecks):
            shape = shape.carried(self.placed.jacobian(point))
        return shape, self.placed.from_rest(point)


def _with_lookalikes(phantom: Phantom, spec: AnatomicalSettings, room: RoomAtRest) -> Phantom:
    """Lymph nodes lie in the fat of the upper outer quadrant, and calcifications anywhere."""
    findings: list[tuple[Shape, Lesions, np.ndarray, float, dict]] = []
    rng = room.placed.breast.rng(Stream.NODES)
    upper_outer = np.exp((room.points[1] + 0.7 * room.points[0] - 0.5 * room.points[2]) / 10) * (1.05 - room.in_gland)
    for _ in range(rng.poisson(spec.benign.lymph_nodes)):
        radius_mm = rng.uniform(*_NODE_RADII_MM)
        metadata = {"kind": "mass", "shape": "lymph node", "radius_mm": radius_mm}
        findings.append((lifelike.draw_lymph_node(radius_mm, rng), Masses(), upper_outer, rng.random(), metadata))
    rng = room.placed.breast.rng(Stream.CALCIFICATIONS)
    for _ in range(rng.poisson(spec.benign.calcifications)):
        diameter_mm = float(_SPECK_MM * np.exp(_SPECK_SPREAD * np.clip(rng.normal(), -2, 3)))
        metadata = {"kind": "calcifications", "shape": "scattered", "radius_mm": diameter_mm / 2}
        speck, group = lifelike.draw_varied_specks(1, diameter_mm, 0, 0, rng), spec.calcifications or Calcifications()
        findings.append((speck, group, 0.3 + room.in_gland, rng.random(), metadata))
    for shape, made_like, weights, chance, metadata in findings:
        if (totals := np.cumsum(weights * room.fits(room_needed_mm(shape))))[-1]:
            phantom, ladder = with_ladder(phantom, made_like)
            carried, centre = room.carried(shape, int(np.searchsorted(totals, chance * totals[-1], side="right")))
            finding = insert(phantom, carried, centre, ladder, 1.0, metadata)
            phantom = replace(phantom, lookalikes=(*phantom.lookalikes, finding))
    return phantom
