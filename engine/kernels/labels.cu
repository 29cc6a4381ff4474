// Coarse descriptions of a fine label volume; see labels.py.

KERNEL label_share(i64 threads, const u8* labels, i64 height, i64 width, i64 low, i64 count, double y_start,
                   double y_step, double x_start, double x_step, i64 rows, i64 columns, float* out) {
    THREAD(index, threads);
    const int line = index / columns, j = index - line * columns, i = line % (int)rows, z = line / (int)rows;
    const Span down = span_of(y_start + i * y_step, y_step, height);
    const Span across = span_of(x_start + j * x_step, x_step, width);
    float total = 0;
    for (int y = down.first; y < down.end; y++) {
        const u8* row = labels + (z * height + y) * width;
        float sum = 0;
        for (int x = across.first; x < across.end; x++) {
            if ((u8)(row[x] - (int)low) < (int)count) sum += overlap(across, x);
        }
        total += overlap(down, y) * sum;
    }
    out[index] = total / (float)(y_step * x_step);
}

KERNEL blend_planes(i64 threads, const float* planes, i64 size, const i64* firsts, const float* weights, i64 band,
                    u8* out) {
    THREAD(index, threads);
    const i64 z = index / size, voxel = index - z * size;
    float total = 0;
    for (int k = 0; k < band; k++) total += weights[z * band + k] * planes[(firsts[z] + k) * size + voxel];
    out[index] = (int)(total + 0.5f);
}

HELPER i64 voxel_in(i64 cell, u64 bits, i64 cells, i64 voxels) {
    return ((cell << 16) + (i64)(bits & 0xFFFF)) * voxels / cells >> 16;
}

// `labels` holds planes `first` to `last` of a volume of `depth` planes. Cells sampled in other planes are not written.
KERNEL thin_labels(i64 threads, const u8* labels, i64 first, i64 last, i64 depth, i64 height, i64 width, i64 seed,
                   i64 nz, i64 ny, i64 nx, u8* out) {
    THREAD(index, threads);
    const i64 line = index / nx, k = index % nx;
    const u64 bits = random_bits(seed, index - k % 8);
    const i64 z = voxel_in(line / ny, bits, nz, depth), y = voxel_in(line % ny, bits >> 16, ny, height);
    const i64 x = voxel_in(k, bits >> 32, nx, width);
    if (first <= z && z < last) out[index] = labels[((z - first) * height + y) * width + x];
}
