// The labels of an anatomical breast; see anatomy.py, lobules.py and tiles.py. A thread labels one voxel.

enum { OUTER, INNER, NIPPLE, MUSCLE, STREAK, GLANDULARITY, FIBROSITY, FLOW, RISE = 10, CHANNELS = 13 };
enum { WALLS, COOPER = 3, SEPTUM, WISPS, GRAIN_BIAS, GRAIN_FLOOR, NODULE_BIAS, NODULE_GAIN, LAW_COLUMNS };
enum { SKIN_IN_AIR, NIPPLE_IN_AIR, SKIN_IN_FAT, MUSCLE_IN_FAT, GLAND, LIGAMENT, DUCT, VESSEL };
enum { AIR_LABEL, FAT_LABEL, BLOCK = 8, RUN = 32, LAW_ROWS = 2048 };
enum { CELL_SIDE = 64, CELL_UNITS = 64, GRAIN_SIDE = 128, GRAIN_UNITS = 30 };

struct Triple { float u, v, w; };
struct Seed { float distance, u, v, w; };
struct Lobules { float between, in_wall; };

// The fields along one row of voxels.
struct Line {
    const float* near;
    i64 next_row, next_plane;
    float over, up;
};

HELPER float unit_range(float value) { return clamp(value, 0.0f, 1.0f); }

HELPER float blend(float first, float second, float fraction) { return first + fraction * (second - first); }

HELPER float at_node(Line line, int node, int channel) {
    const float* low = line.near + node * CHANNELS + channel;
    const float* high = low + line.next_plane;
    return blend(blend(low[0], low[line.next_row], line.over), blend(high[0], high[line.next_row], line.over), line.up);
}

HELPER float at(Line line, float position, int channel) {
    const int node = (int)position;
    return blend(at_node(line, node, channel), at_node(line, node + 1, channel), position - node);
}

HELPER int rung(int ladder, float fraction, int below, i64 index) {
    const int rungs[] = {16, 8, 8, 16, 32, 16, 12, 12};
    int first = 2;
    for (int earlier = 0; earlier < ladder; earlier++) first += rungs[earlier];
    const float chance = (int)(random_bits(0, index) >> 48) * (1.0f / 65536);
    const int step = min((int)(fraction * rungs[ladder] + chance), rungs[ladder]);
    return step > 0 ? first + step - 1 : below;
}

HELPER float read_grain(const u8* grain, float z, float y, float x) {
    const int i = (int)floorf(z), j = (int)floorf(y), k = (int)floorf(x), wrap = GRAIN_SIDE - 1;
    float rows[4];
    for (int corner = 0; corner < 4; corner++) {
        const u8* row = grain + (((i + (corner >> 1)) & wrap) * GRAIN_SIDE + ((j + (corner & 1)) & wrap)) * GRAIN_SIDE;
        rows[corner] = blend((signed char)row[k & wrap], (signed char)row[(k + 1) & wrap], x - k);
    }
    return blend(blend(rows[0], rows[1], y - j), blend(rows[2], rows[3], y - j), z - i) * (1.0f / GRAIN_UNITS);
}

HELPER Seed seed_of(int packed, Triple place) {
    const float a = (signed char)packed - place.u, b = (signed char)(packed >> 8) - place.v;
    const float c = (signed char)(packed >> 16) - place.w, length = sqrtf(a * a + b * b + c * c);
    const float inverse = 1 / fmaxf(length, 1);
    return {length - (signed char)(packed >> 24), a * inverse, b * inverse, c * inverse};
}

// The four seeds that the tile lists for a place, which is in cells. `within` gets the place in the tile's voxel.
HELPER const int* seeds_near(const int* cells, Triple cell, Triple* within) {
    const float u = cell.u * 8, v = cell.v * 8, w = cell.w * 8;
    const int z = (int)floorf(u), y = (int)floorf(v), x = (int)floorf(w), wrap = CELL_SIDE - 1;
    *within = {(u - z) * 8, (v - y) * 8, (w - x) * 8};
    return cells + (((z & wrap) * CELL_SIDE + (y & wrap)) * CELL_SIDE + (x & wrap)) * 4;
}

HELPER Lobules measure_lobules(const int* cells, const float* tiling, Triple flow, Triple rise, float reach,
                               float half_wall, float mm) {
    Triple within;
    const Triple cell = {flow.u * tiling[0] + tiling[3], flow.v * tiling[1] + tiling[4], flow.w * tiling[2] + tiling[5]};
    const int* nearest = seeds_near(cells, cell, &within);
    Seed first = {1e9f, 0, 0, 0}, second = first;
    float third = 1e9f;
    for (int k = 0; k < 4; k++) {
        const Seed seed = seed_of(nearest[k], within);
        third = fminf(third, fmaxf(seed.distance, second.distance));
        if (seed.distance < second.distance) second = seed.distance < first.distance ? first : seed;
        if (seed.distance < first.distance) first = seed;
    }
    const float rounding = 0.3f * CELL_UNITS, wall = (second.distance - first.distance) * (0.5f / CELL_UNITS);
    const float overlap = fmaxf(rounding - (third - second.distance), 0);
    const float rounded = wall - overlap * overlap * (0.125f / (rounding * CELL_UNITS));
    const float du = (first.u - second.u) * tiling[0], dv = (first.v - second.v) * tiling[1];
    const float dw = (first.w - second.w) * tiling[2], along_z = du * rise.u + dv * rise.v + dw * rise.w;
    const float ramp = 0.5f * mm * sqrtf(fmaxf(along_z * along_z, 0.64f * (du * du + dv * dv + dw * dw))) + 1e-4f;
    const float inside = fminf(wall + 0.5f * ramp, half_wall) - fmaxf(wall - 0.5f * ramp, -half_wall);
    return {unit_range((reach - rounded) / ramp + 0.5f), fmaxf(inside, 0) / ramp};
}

// The fraction of a voxel that a capsule fills. `place` is its z, y and x.
HELPER float in_capsule(const float* capsule, Triple place, float mm) {
    float z = place.u - capsule[0], y = place.v - capsule[1], x = place.w - capsule[2];
    const float dz = capsule[3], dy = capsule[4], dx = capsule[5], radius = capsule[6];
    const float along = unit_range((z * dz + y * dy + x * dx) / (dz * dz + dy * dy + dx * dx));
    z -= along * dz, y -= along * dy, x -= along * dx;
    const float drawn = fmaxf(radius, 0.7f * mm), faintness = radius * radius / (drawn * drawn + mm * mm / 12);
    return unit_range((drawn - sqrtf(z * z + y * y + x * x)) / mm + 0.5f) * faintness;
}

// The label of a voxel of air, skin or muscle, and -1 for any other.
HELPER int surface(Line line, float position, const float* pits, const int* cells, const u8* grain, Triple place,
                   float mm, i64 index) {
    const float solid = at(line, position, OUTER) / mm + 0.5f;
    if (solid <= 0) return AIR_LABEL;
    const float skin = 0.5f - at(line, position, INNER) / mm;
    const float nipple = at(line, position, NIPPLE);
    if (solid < 1) return rung(nipple > -mm ? NIPPLE_IN_AIR : SKIN_IN_AIR, solid, AIR_LABEL, index);
    if (skin >= 1 && nipple > 0) return rung(NIPPLE_IN_AIR, 1, AIR_LABEL, index);
    if (skin > 0) {
        Triple within;
        const Triple cell = {at(line, position, FLOW) * pits[0], at(line, position, FLOW + 1) * pits[1],
                             at(line, position, FLOW + 2) * pits[2]};
        const int* nearest = seeds_near(cells, cell, &within);
        float pit = unit_range((pits[3] - seed_of(nearest[0], within).distance / CELL_UNITS) / mm / pits[1] + 0.5f);
        pit *= unit_range(solid - 0.5f - 0.3f / mm);
        return rung(SKIN_IN_FAT, unit_range(skin) * (1 - pit), FAT_LABEL, index);
    }
    const float muscle = at(line, position, MUSCLE) / mm + 0.5f;
    if (muscle <= 0) return -1;
    const float fibres = read_grain(grain, 3 * place.u, 0.2f * place.v, at(line, position, STREAK));
    return rung(MUSCLE_IN_FAT, unit_range(muscle) * unit_range(1 + 0.3f * fibres), FAT_LABEL, index);
}

KERNEL label_rows(i64 threads, const float* fields, const float* steps, const float* tiling, const float* capsules,
                  const int* block_ends, const int* members, i64 ny, i64 nx, const int* cells, const u8* grain,
                  const float* law, const i64* rows, i64 height, i64 width, u8* out) {
    THREAD(thread, threads);
    const i64 row = rows[thread / width], index = row * width + thread % width;
    const int z = row / height, y = row % height, x = thread % width;
    const float at_z = (z + 0.5f) * steps[0], at_y = (y + 0.5f) * steps[1], position = (x + 0.5f) * steps[2];
    const float* near = fields + ((int)at_z * ny + (int)at_y) * nx * CHANNELS;
    const Line line = {near, nx * CHANNELS, ny * nx * CHANNELS, at_y - (int)at_y, at_z - (int)at_z};
    const Triple place = {(z + 0.5f) * steps[3], (y + 0.5f) * steps[4], (x + 0.5f) * steps[5]};
    const float mm = steps[6];
    const int label = surface(line, position, tiling + 24, cells, grain, place, mm, index);
    if (label >= 0) {
        out[thread] = label;
        return;
    }

    const int first = x / RUN * RUN, middle = (int)(((first + min(first + RUN, (int)width)) / 2 + 0.5f) * steps[2]);
    const Triple rise = {at_node(line, middle, RISE), at_node(line, middle, RISE + 1), at_node(line, middle, RISE + 2)};
    const Triple flow = {at(line, position, FLOW), at(line, position, FLOW + 1), at(line, position, FLOW + 2)};
    law += (int)clamp(at(line, position, GLANDULARITY), 0.0f, LAW_ROWS - 1.0f) * LAW_COLUMNS;
    const float fibrosity = at(line, position, FIBROSITY);
    const Lobules large = measure_lobules(cells, tiling, flow, rise, law[WALLS], law[COOPER] * fibrosity, mm);
    const Lobules medium = measure_lobules(cells, tiling + 6, flow, rise, law[WALLS + 1], law[SEPTUM] * fibrosity, mm);
    const Lobules small = measure_lobules(cells, tiling + 12, flow, rise, law[WALLS + 2], 0, mm);
    const float noise = read_grain(grain, flow.u * tiling[18] + tiling[21], flow.v * tiling[19] + tiling[22],
                                   flow.w * tiling[20] + tiling[23]);
    float gland = large.between * fmaxf(medium.between, small.between);
    const float gain = fminf(fmaxf(law[NODULE_GAIN], law[WISPS] * fibrosity), 1);
    if (gland > 0 || gain >= 0.04f) {
        gland *= fmaxf(unit_range(0.5f + 1.2f * (noise + law[GRAIN_BIAS])), law[GRAIN_FLOOR]);
        gland = fmaxf(gland, gain * unit_range(noise + law[NODULE_BIAS]));
    }
    const float ligament = fmaxf(large.in_wall, medium.in_wall);
    float total = fmaxf(gland, ligament), tube = 0;
    int ladder = ligament > gland ? LIGAMENT : GLAND, kind = LIGAMENT;

    const i64 blocks_down = (height + BLOCK - 1) / BLOCK, blocks_across = (width + BLOCK - 1) / BLOCK;
    const i64 block = (z / BLOCK * blocks_down + y / BLOCK) * blocks_across + x / BLOCK;
    for (int member = block_ends[block]; member < block_ends[block + 1]; member++) {
        const float* capsule = capsules + 8 * members[member];
        const float fraction = in_capsule(capsule, place, mm);
        if (fraction > tube) tube = fraction, kind = (int)capsule[7];
    }
    if (tube > total || (tube > 0.5f && kind >= DUCT)) ladder = kind;
    total += tube * (1 - total);
    out[thread] = total > 0 ? rung(ladder, total, FAT_LABEL, index) : FAT_LABEL;
}
