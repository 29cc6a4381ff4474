// The compartment phantom; compartments.py has the formulas.
// A list of seeds is its length followed by their indices. A leaf whose list overflows uses its block's list.

enum { AIR, SKIN, ADIPOSE, DENSE, LIGAMENT };
enum { BLOCK = 32, LEAF = 8, LEAF_LIST = 16, LIGAMENT_KINDS = 4 };

struct Seed { float z, y, x, zz, yy, xx, zy, zx, yx, peak, label; };
struct Score { float value, z, y, x; };
struct Corner { int z, y, x; };

HELPER Score score(const Seed& s, float z, float y, float x) {
    const float dz = z - s.z, dy = y - s.y, dx = x - s.x;
    const float gz = s.zz * dz + s.zy * dy + s.zx * dx;
    const float gy = s.zy * dz + s.yy * dy + s.yx * dx;
    const float gx = s.zx * dz + s.yx * dy + s.xx * dx;
    return {s.peak - 0.5f * (dz * gz + dy * gy + dx * gx), gz, gy, gx};
}

HELPER float square(float value) { return value * value; }

HELPER int cubes(i64 voxels, int side) { return ((int)voxels + side - 1) / side; }

HELPER Corner corner_of(int cube, int side, i64 ny, i64 nx) {
    const int rows = cubes(ny, side), columns = cubes(nx, side);
    return {cube / columns / rows * side, cube / columns % rows * side, cube % columns * side};
}

HELPER i64 block_of(Corner at, i64 ny, i64 nx) {
    return ((i64)(at.z / BLOCK) * cubes(ny, BLOCK) + at.y / BLOCK) * cubes(nx, BLOCK) + at.x / BLOCK;
}

// Lists the seeds that can matter in a cube. The candidates are those in `given`, or all seeds if it is null.
HELPER void cull(const Seed* seeds, const u16* given, int count, Corner at, int side, float reach, u16* kept,
                 int room) {
    const float r = (side - 1) * 0.5f, z = at.z + r, y = at.y + r, x = at.x + r;
    Score top = {-3e38f, 0, 0, 0};
    int winner = 0;
    for (int k = 0; k < count; k++) {
        const int j = given ? given[k] : k;
        const Score s = score(seeds[j], z, y, x);
        if (s.value > top.value) {
            top = s;
            winner = j;
        }
    }
    const Seed best = seeds[winner];
    int total = 0;
    for (int k = 0; k < count; k++) {
        const int j = given ? given[k] : k;
        const Seed seed = seeds[j];
        const Score s = score(seed, z, y, x);
        const float gz = fabsf(s.z - top.z), gy = fabsf(s.y - top.y), gx = fabsf(s.x - top.x);
        const float zz = best.zz - seed.zz, yy = best.yy - seed.yy, xx = best.xx - seed.xx;
        const float zy = fabsf(best.zy - seed.zy), zx = fabsf(best.zx - seed.zx), yx = fabsf(best.yx - seed.yx);
        const float bend = 0.5f * (fmaxf(zz, 0) + fmaxf(yy, 0) + fmaxf(xx, 0)) + zy + zx + yx;
        const float least = top.value - s.value - r * (gz + gy + gx) - r * r * bend;
        const float steepest = square(gz + r * (fabsf(zz) + zy + zx)) + square(gy + r * (fabsf(yy) + zy + yx)) +
                               square(gx + r * (fabsf(xx) + zx + yx));
        if (j == winner || least <= 0 || square(least) <= square(reach) * steepest) {
            total++;
            if (total < room) kept[total] = j;
        }
    }
    kept[0] = total;
}

KERNEL cull_blocks(i64 threads, const float* seeds, i64 count, i64 first, i64 nz, i64 ny, i64 nx, u16* block_lists,
                   double reach) {
    THREAD(block, threads);
    Corner at = corner_of(block, BLOCK, ny, nx);
    at.z += first;
    cull((const Seed*)seeds, 0, count, at, BLOCK, reach, block_lists + block * (count + 1), count + 1);
}

KERNEL cull_leaves(i64 threads, const float* seeds, i64 count, i64 first, i64 nz, i64 ny, i64 nx,
                   const u16* block_lists, double reach, u16* leaf_lists) {
    THREAD(leaf, threads);
    Corner at = corner_of(leaf, LEAF, ny, nx);
    const u16* given = block_lists + block_of(at, ny, nx) * (count + 1);
    at.z += first;
    cull((const Seed*)seeds, given + 1, given[0], at, LEAF, reach, leaf_lists + leaf * LEAF_LIST, LEAF_LIST);
}

HELPER u8 label_at(const Seed* seeds, const u16* list, float z, float y, float x, float thin, float step) {
    const int count = list[0];
    int best = list[1];
    if (count == 1) return seeds[best].label;
    Score top = score(seeds[best], z, y, x);
    for (int k = 2; k <= count; k++) {
        const Score s = score(seeds[list[k]], z, y, x);
        if (s.value > top.value) {
            top = s;
            best = list[k];
        }
    }
    float nearest = 3e38f;
    int rival = 0;
    for (int k = 1; k <= count; k++) {
        if (list[k] == best) continue;
        const Score s = score(seeds[list[k]], z, y, x);
        const float slope = square(s.z - top.z) + square(s.y - top.y) + square(s.x - top.x);
        const float gap = square(top.value - s.value) / slope;
        if (gap < nearest) {
            nearest = gap;
            rival = list[k];
        }
    }
    const int kind = (best + rival) % LIGAMENT_KINDS;
    return nearest < square(thin + step * kind) ? LIGAMENT + kind : (int)seeds[best].label;
}

// Each thread fills one column of a leaf, so that a warp shares its list and writes whole rows.
KERNEL fill_leaves(i64 threads, const float* seeds, i64 count, i64 first, i64 nz, i64 ny, i64 nx,
                   const u16* block_lists, const u16* leaf_lists, double thin, double step, const int* inner,
                   const int* outer, u8* labels) {
    THREAD(column, threads);
    const i64 leaf = column / (LEAF * LEAF);
    const Corner at = corner_of(leaf, LEAF, ny, nx);
    const int y = at.y + column / LEAF % LEAF, x = at.x + column % LEAF;
    if (y >= ny || x >= nx) return;
    const u16* list = leaf_lists + leaf * LEAF_LIST;
    if (list[0] >= LEAF_LIST) list = block_lists + block_of(at, ny, nx) * (count + 1);
    for (int z = at.z; z < at.z + LEAF && z < nz; z++) {
        const i64 row = z * ny + y;
        u8 label = x < outer[row] ? SKIN : AIR;
        if (x < inner[row]) label = label_at((const Seed*)seeds, list, z + first, y, x, thin, step);
        labels[row * nx + x] = label;
    }
}
