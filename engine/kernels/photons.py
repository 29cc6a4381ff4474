"""Photon transport on the CPU. See transport.py for the method and the tables.

Following a single photon is a chain of unpredictable branches and cache misses. A batch of photons therefore goes
through each kind of event together: finding the next box, stepping, scattering, ending and being replaced. Each loop
then runs over photons that do not wait for each other. A photon's history depends only on its random stream, not on its
slot in the batch.
"""

import numpy as np

from deepvct.engine.kernels.jit import borrowing, helper, inline
from deepvct.engine.kernels.lanes import LANES, choose, load, spread, store
from deepvct.engine.kernels.random import GOLDEN, random_bits, scramble
from deepvct.engine.volume import Array

KEV_STEP = 0.25
ELECTRON_KEV = 510.999
TALLY_UNIT = 2.0**20
# The columns of a scene's sections, each per mm. The first three add up to the label's attenuation.
PHOTO, COMPTON, RAYLEIGH, KERMA = range(4)

_BATCH = 264  # This is not a power of two, because such rows would compete for the same cache lines.
# These are the rows of a batch. A photon has travelled `_DISTANCE` since it last changed direction, and stays in `_BOX`
# until the distance `_LEAVE`.
_Z, _Y, _X, _DZ, _DY, _DX, _DISTANCE, _LEAVE, _BOX = range(9)
# `_ALIVE` is the surviving fraction of its initial `_WEIGHT`, and `_DOSE` is the energy deposited per unit of weight.
_KEV, _WEIGHT, _ALIVE, _DOSE, _VIEW, _TURNS = range(9, 15)
# These describe its latest step, in mean free paths, and the collision at its end. `_UNIFORM` is the random number that
# decides the collision, and `_ALBEDO` is the probability that a real collision scatters.
_PATHS, _MAJORANT, _UNIFORM, _LABEL, _ALBEDO, _IS_RAYLEIGH, _COSINE, _AZIMUTH = range(15, 23)
_VOXEL, _ROWS = 23, 26  # Three rows: z, y and x.

_ZERO, _HALF, _ONE = np.float32(0), np.float32(0.5), np.float32(1)
_PER_KEV, _LOWEST_KEV = np.float32(1 / KEV_STEP), np.float32(3)
# Russian roulette is played below this weight if the direction's z is under `_DOWNWARD`, and below 1 otherwise.
_LIGHTEST, _DOWNWARD = np.float32(0.25), np.float32(-0.2)


@helper
def follow(scene: Array, beam: Array, receptor: Array, first: int, last: int, seed: int, tallies: Array) -> None:
    """Follow photons ``first`` to ``last``, assigned to the views in turn, and add to the dose and scatter tallies."""
    batch, states = np.zeros(_ROWS * _BATCH, np.float32), np.zeros(_BATCH, np.uint64)
    inside, outside = np.empty(_BATCH, np.uint32), np.empty(_BATCH, np.uint32)
    while True:
        _find_boxes(scene.boxes, batch)
        count = _part(batch, inside, outside)
        _end(receptor, beam.sources, outside[: _BATCH - count], batch, *tallies)
        if count == 0 and first == last:
            return
        _step(scene.majorants, inside[:count], batch, states)
        _find_labels(scene.labels, scene.boxes, inside[:count], batch)
        collided = inside[: _collide(scene.sections, inside[:count], batch)]
        _draw_angles(scene.cosines, collided, batch, states)
        _scatter(collided, batch, states)
        fresh = min(_BATCH - count, last - first)
        _launch(beam, first, seed, outside[:fresh], batch, states)
        first += fresh


@inline
def _at(row: int, slot: int) -> np.uint64:
    return np.uint64(row * _BATCH + np.int64(slot))


@inline
def _draw(state: np.uint64) -> tuple[np.uint64, Array, Array]:
    """Return the next state and two uniform random numbers between 0 and 1."""
    state += GOLDEN
    bits, unit = scramble(state), np.float32(2.0**-23)
    first, second = np.int32(bits >> np.uint64(41)), np.int32(bits & np.uint64(0x7FFFFF))
    return state, (np.float32(first) + _HALF) * unit, (np.float32(second) + _HALF) * unit


@borrowing
def _launch(beam: Array, first: int, seed: int, slots: Array, batch: Array, states: Array) -> None:
    """Start photons aimed uniformly over the field, each weighted by the heel and by its solid angle, cos³."""
    sources, fields, energies, heel = beam
    view = np.uint64(first % len(sources))
    for k, slot in enumerate(slots):
        state, u, v = _draw(random_bits(seed, first + k))
        z, y, x = sources[view, 0], sources[view, 1], sources[view, 2]
        dy = fields[view, 0] + u * (fields[view, 2] - fields[view, 0]) - y
        dx = fields[view, 1] + v * (fields[view, 3] - fields[view, 1]) - x
        scale = _ONE / np.sqrt(z * z + dy * dy + dx * dx)
        states[slot], u, _ = _draw(state)
        kev = energies[np.uint64(min(int(u * np.float32(len(energies))), len(energies) - 1))]
        band = min(int(u * np.float32(heel.shape[0])), heel.shape[0] - 1)
        direction = min(int((dx * scale + _ONE) * _HALF * np.float32(heel.shape[1])), heel.shape[1] - 1)
        weight = (z * scale) ** 3 * heel[np.uint64(band), np.uint64(direction)]
        _set_ray(batch, slot, z, y, x, -z * scale, dy * scale, dx * scale)
        batch[_at(_KEV, slot)], batch[_at(_WEIGHT, slot)] = kev, weight * np.float32(TALLY_UNIT)
        batch[_at(_ALIVE, slot)], batch[_at(_VIEW, slot)] = _ONE, np.int32(view)
        view = np.uint64(0 if view == len(sources) - 1 else np.int64(view) + 1)


@inline
def _set_ray(batch: Array, slot: int, z: Array, y: Array, x: Array, dz: Array, dy: Array, dx: Array) -> None:
    batch[_at(_Z, slot)], batch[_at(_Y, slot)], batch[_at(_X, slot)] = z, y, x
    batch[_at(_DZ, slot)], batch[_at(_DY, slot)], batch[_at(_DX, slot)] = dz, dy, dx
    batch[_at(_DISTANCE, slot)] = _ZERO


@inline
def _along(batch: Array, slot: int, axis: int, distance: Array) -> Array:
    return batch[_at(_Z + axis, slot)] + distance * batch[_at(_DZ + axis, slot)]


@inline
def _narrow(low: Array, high: Array, at: Array, inverse: Array, start: Array, end: Array) -> tuple[Array, Array]:
    """Clip an interval along each ray to the part that lies between two parallel planes."""
    first, second = (low - at) * inverse, (high - at) * inverse
    near, far = choose(first < second, first, second), choose(first > second, first, second)
    return choose(near > start, near, start), choose(far < end, far, end)


@borrowing
def _find_boxes(boxes: Array, batch: Array) -> None:
    """Move each photon up to the first box that it is in or will meet, or give it box -1."""
    for slot in range(0, _BATCH, LANES):
        z, y, x = load(batch, _at(_Z, slot)), load(batch, _at(_Y, slot)), load(batch, _at(_X, slot))
        iz, iy, ix = 1 / load(batch, _at(_DZ, slot)), 1 / load(batch, _at(_DY, slot)), 1 / load(batch, _at(_DX, slot))
        distance = load(batch, _at(_DISTANCE, slot))
        nearest, entry, leave = spread(-1), spread(np.inf), spread(0)
        for box in range(len(boxes)):
            start, end = _narrow(boxes[box, 0], boxes[box, 3], z, iz, distance, spread(np.inf))
            start, end = _narrow(boxes[box, 1], boxes[box, 4], y, iy, start, end)
            start, end = _narrow(boxes[box, 2], boxes[box, 5], x, ix, start, end)
            first = choose(start < end, start, np.inf) < entry
            nearest, entry, leave = choose(first, box, nearest), choose(first, start, entry), choose(first, end, leave)
        store(batch, _at(_BOX, slot), choose(load(batch, _at(_KEV, slot)) > _LOWEST_KEV, nearest, -1))
        store(batch, _at(_DISTANCE, slot), entry)
        store(batch, _at(_LEAVE, slot), leave)


@borrowing
def _part(batch: Array, inside: Array, outside: Array) -> int:
    """List the slots whose photons are in a box in ``inside``, and the rest in ``outside``. Return the first count."""
    count = 0
    for slot in range(_BATCH):
        inside[np.uint64(count)] = outside[np.uint64(slot - count)] = slot
        count += batch[_at(_BOX, slot)] >= 0
    return count


@inline
def _energy_row(batch: Array, slot: int) -> tuple[np.uint64, Array]:
    """Return the row of the tables below a photon's energy, and the fraction of the way to the next row."""
    place = batch[_at(_KEV, slot)] * _PER_KEV
    return np.uint64(np.int32(place)), place - np.float32(np.int32(place))


@borrowing
def _step(majorants: Array, slots: Array, batch: Array, states: Array) -> None:
    """Take one Woodcock step, or go as far as the box's end."""
    for slot in slots:
        states[slot], u, batch[_at(_UNIFORM, slot)] = _draw(states[slot])
        box, (row, fraction) = np.uint64(np.int32(batch[_at(_BOX, slot)])), _energy_row(batch, slot)
        batch[_at(_MAJORANT, slot)] = majorants[box, row] + fraction * (
            majorants[box, row + np.uint64(1)] - majorants[box, row]
        )
        batch[_at(_PATHS, slot)] = -np.log(u)
    for slot in range(0, _BATCH, LANES):
        distance = load(batch, _at(_DISTANCE, slot)) + load(batch, _at(_PATHS, slot)) / load(
            batch, _at(_MAJORANT, slot)
        )
        leave = load(batch, _at(_LEAVE, slot))
        store(batch, _at(_DISTANCE, slot), choose(distance < leave, distance, leave))


@borrowing
def _find_labels(labels: Array, boxes: Array, slots: Array, batch: Array) -> None:
    for axis in range(3):
        low, count = boxes[0, axis], labels.shape[axis]
        per_mm = np.float32(count) / (boxes[0, 3 + axis] - low)
        for slot in range(0, _BATCH, LANES):
            at = load(batch, _at(_Z + axis, slot)) + load(batch, _at(_DISTANCE, slot)) * load(
                batch, _at(_DZ + axis, slot)
            )
            voxel = (at - low) * per_mm
            store(batch, _at(_VOXEL + axis, slot), choose(voxel > 0, choose(voxel < count - 1, voxel, count - 1), 0))
    for slot in slots:
        z, y, x = (
            np.uint64(np.int32(batch[_at(_VOXEL, slot)])),
            np.uint64(np.int32(batch[_at(_VOXEL + 1, slot)])),
            np.uint64(np.int32(batch[_at(_VOXEL + 2, slot)])),
        )
        box = np.uint64(np.int32(batch[_at(_BOX, slot)]))
        batch[_at(_LABEL, slot)] = np.int32(boxes[box, 6]) * (box != 0) + np.int32(labels[z, y, x]) * (box == 0)


@inline
def _section(sections: Array, label: int, row: int, fraction: Array, column: int) -> Array:
    low = sections[label, row, column]
    return low + fraction * (sections[label, row + np.uint64(1), column] - low)


@borrowing
def _collide(sections: Array, slots: Array, batch: Array) -> int:
    """Score the dose of each step, move the slots with real collisions to the front, and return their number."""
    count = 0
    for slot in slots:
        slots[np.uint64(count)] = slot
        count += batch[_at(_DISTANCE, slot)] < batch[_at(_LEAVE, slot)]
    stayed, count = count, 0
    for slot in slots[:stayed]:
        label, (row, fraction) = np.uint64(np.int32(batch[_at(_LABEL, slot)])), _energy_row(batch, slot)
        compton = _section(sections, label, row, fraction, COMPTON)
        scattering = compton + _section(sections, label, row, fraction, RAYLEIGH)
        total, majorant = scattering + _section(sections, label, row, fraction, PHOTO), batch[_at(_MAJORANT, slot)]
        batch[_at(_DOSE, slot)] += _section(sections, label, row, fraction, KERMA) * batch[_at(_ALIVE, slot)] / majorant
        threshold = batch[_at(_UNIFORM, slot)] * majorant
        batch[_at(_ALBEDO, slot)], batch[_at(_IS_RAYLEIGH, slot)] = (
            scattering / total,
            threshold * scattering >= compton * total,
        )
        slots[np.uint64(count)] = slot
        count += threshold < total
    return count


@inline
def _turn(dz: Array, dy: Array, dx: Array, cosine: Array, turn_fraction: Array) -> tuple[Array, Array, Array]:
    """Deflect a direction by a polar angle, at an azimuth in fractions of a turn (the basis of Duff et al. 2017)."""
    sine, azimuth = np.sqrt(max(_ONE - cosine * cosine, _ZERO)), np.float32(2 * np.pi) * turn_fraction
    first, second = sine * np.cos(azimuth), sine * np.sin(azimuth)
    sign = np.copysign(_ONE, dz)
    a = -_ONE / (sign + dz)
    b = dx * dy * a
    return (
        cosine * dz - first * sign * dx - second * dy,
        cosine * dy + first * sign * b + second * (sign + dy * dy * a),
        cosine * dx + first * (_ONE + sign * dx * dx * a) + second * b,
    )


@borrowing
def _draw_angles(cosines: Array, slots: Array, batch: Array, states: Array) -> None:
    steps = cosines.shape[3] - 1
    for slot in slots:
        states[slot], u, batch[_at(_AZIMUTH, slot)] = _draw(states[slot])
        label, kind = np.uint64(np.int32(batch[_at(_LABEL, slot)])), np.uint64(np.int32(batch[_at(_IS_RAYLEIGH, slot)]))
        row, place = np.uint64(np.int32(batch[_at(_KEV, slot)] * _PER_KEV + _HALF)), u * np.float32(steps)
        quantile = min(int(place), steps - 1)
        low, high = cosines[label, row, kind, np.uint64(quantile)], cosines[label, row, kind, np.uint64(quantile + 1)]
        batch[_at(_COSINE, slot)] = low + (place - np.float32(quantile)) * (high - low)


@borrowing
def _scatter(slots: Array, batch: Array, states: Array) -> None:
    for slot in slots:
        kev, cosine, distance = batch[_at(_KEV, slot)], batch[_at(_COSINE, slot)], batch[_at(_DISTANCE, slot)]
        kev /= _ONE + (_ONE - batch[_at(_IS_RAYLEIGH, slot)]) * kev / np.float32(ELECTRON_KEV) * (_ONE - cosine)
        z, y, x = _along(batch, slot, 0, distance), _along(batch, slot, 1, distance), _along(batch, slot, 2, distance)
        dz, dy, dx = batch[_at(_DZ, slot)], batch[_at(_DY, slot)], batch[_at(_DX, slot)]
        dz, dy, dx = _turn(dz, dy, dx, cosine, batch[_at(_AZIMUTH, slot)])
        _set_ray(batch, slot, z, y, x, dz, dy, dx)
        alive, state = batch[_at(_ALIVE, slot)] * batch[_at(_ALBEDO, slot)], states[slot]
        lightest = max(_LIGHTEST, np.float32(dz >= _DOWNWARD))
        # A photon that is heavy enough always survives the roulette, so it keeps its random number for the next event.
        states[slot] = state + GOLDEN * np.uint64(alive < lightest)
        batch[_at(_KEV, slot)] = kev * np.float32(_draw(state)[1] * lightest < alive)
        batch[_at(_ALIVE, slot)] = max(alive, lightest)
        batch[_at(_TURNS, slot)] += _ONE


@borrowing
def _end(receptor: Array, sources: Array, slots: Array, batch: Array, doses: Array, scatter: Array) -> None:
    """Tally the energy that finished photons have deposited and bring to the detector, and empty their slots."""
    response, layout = receptor
    for slot in slots:
        view, weight, kev = (
            np.uint64(np.int32(batch[_at(_VIEW, slot)])),
            batch[_at(_WEIGHT, slot)],
            batch[_at(_KEV, slot)],
        )
        doses[view] += int(weight * batch[_at(_DOSE, slot)] + _HALF)
        dz = batch[_at(_DZ, slot)]
        arrives = (batch[_at(_TURNS, slot)] > 0) & (kev > _LOWEST_KEV) & (dz < 0)
        batch[_at(_KEV, slot)] = batch[_at(_DOSE, slot)] = batch[_at(_TURNS, slot)] = _ZERO
        if not arrives:
            continue
        distance = -batch[_at(_Z, slot)] / dz
        y, x = _along(batch, slot, 1, distance), _along(batch, slot, 2, distance)
        down, across = (y - layout[0]) / layout[2], (x - layout[1]) / layout[2]
        if (down >= 0) & (down < scatter.shape[1]) & (across >= 0) & (across < scatter.shape[2]):
            # A focused grid's strips shade a ray in proportion to its slope against the primary ray.
            shaded = layout[3] * abs(batch[_at(_DY, slot)] / dz + (y - sources[view, 1]) / sources[view, 0])
            shaded += layout[4] * abs(batch[_at(_DX, slot)] / dz + (x - sources[view, 2]) / sources[view, 0])
            angle = min(int(-dz * np.float32(response.shape[1])), response.shape[1] - 1)
            absorbed = response[int(kev * _PER_KEV + _HALF), angle] * max(_ONE - shaded, _ZERO)
            scatter[view, int(down), int(across)] += int(weight * batch[_at(_ALIVE, slot)] * absorbed + _HALF)
