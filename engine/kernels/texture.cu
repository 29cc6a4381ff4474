// A smooth field plus fractal Perlin noise; see texture.py.

HELPER float fade(float t) { return t * t * t * (t * (t * 6 - 15) + 10); }

HELPER float part(u64 bits, int shift) { return (int)((bits >> shift) & 0xFFFF) * (2.0f / 65535) - 1; }

struct Between { int first, second; float share; };

HELPER Between between(i64 index, i64 voxels, i64 cells) {
    const double place = clamp((index + 0.5) * cells / voxels - 0.5, 0.0, cells - 1.0);
    return {(int)place, min((int)place + 1, (int)cells - 1), (float)(place - (int)place)};
}

HELPER float perlin(const double* octave, u64 key, i64 z, i64 y, i64 x) {
    const double at_z = octave[3] + z * octave[0], at_y = octave[4] + y * octave[1], at_x = octave[5] + x * octave[2];
    const i64 node_z = (i64)at_z, node_y = (i64)at_y, node_x = (i64)at_x;
    const float dz = at_z - node_z, dy = at_y - node_y, dx = at_x - node_x;
    float total = 0;
    for (int corner = 0; corner < 8; corner++) {
        const int up = corner >> 2, over = (corner >> 1) & 1, out = corner & 1;
        const u64 bits = scramble(key + (u64)(((node_z + up) << 40) + ((node_y + over) << 20) + node_x + out));
        const float weight =
            (up ? fade(dz) : 1 - fade(dz)) * (over ? fade(dy) : 1 - fade(dy)) * (out ? fade(dx) : 1 - fade(dx));
        total += weight * (part(bits, 0) * (dz - up) + part(bits, 16) * (dy - over) + part(bits, 32) * (dx - out));
    }
    return total * (float)octave[6];
}

// `labels` begins at plane `first` of a volume of `depth` planes.
KERNEL relabel(i64 threads, const u8* labels, i64 first, i64 depth, i64 height, i64 width, const float* field, i64 nz,
               i64 ny, i64 nx, const double* octaves, i64 count, i64 seed, const u8* table, u8* out) {
    THREAD(index, threads);
    if (!labels[index]) {
        out[index] = 0;
        return;
    }
    const i64 line = index / width, x = index - line * width, y = line % height, z = first + line / height;
    const Between a = between(z, depth, nz), b = between(y, height, ny), c = between(x, width, nx);
    float total = 0;
    for (int corner = 0; corner < 8; corner++) {
        const int up = corner >> 2, over = (corner >> 1) & 1, on = corner & 1;
        const i64 cell = ((up ? a.second : a.first) * ny + (over ? b.second : b.first)) * nx + (on ? c.second : c.first);
        total += field[cell] * (up ? a.share : 1 - a.share) * (over ? b.share : 1 - b.share) * (on ? c.share : 1 - c.share);
    }
    for (i64 k = 0; k < count; k++) total += perlin(octaves + 7 * k, (u64)seed + ((u64)k << 58), z, y, x);
    out[index] = table[labels[index] * 256 + (int)clamp(total, 0.0f, 255.0f)];
}
