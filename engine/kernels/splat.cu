// Forward projection of labels by their corners; splat.py has the method and the layout of the words.

enum { PLACE_BITS = 6, PLACES = 1 << PLACE_BITS, MAP_BITS = 24, SITES = 8 };

HELPER int place(const i64* map, int edge, i64 mask, i64 pixels) {
    return clamp((map[0] + map[1] * edge) >> MAP_BITS & mask, 0LL, pixels << PLACE_BITS);
}

// Returns the change of weight from the row above to this one.
HELPER i64 rise(const u8* plane, int ny, int nx, int y, int x, const i64* words) {
    if (x < 0 || x >= nx) return 0;
    const u8 above = y > 0 ? plane[(y - 1) * nx + x] : 0;
    const u8 here = y < ny ? plane[y * nx + x] : 0;
    return above == here ? 0 : words[here] - words[above];
}

// Each thread examines eight sites. Threads cover all planes before the next row, so that the sums stay in cache.
KERNEL splat_corners(i64 threads, const u8* labels, const i64* plane_of, i64 nz, i64 ny, i64 nx, const i64* words,
                     const i64* maps, i64 mask, i64 views, i64 height, i64 width, i64* sums) {
    THREAD(index, threads);
    const int groups = nx / SITES + 1;
    const int line = index / groups, first = index % groups * SITES, z = line % (int)nz, y = line / (int)nz;
    const u8* plane = labels + plane_of[z] * ny * nx;
    unsigned corners = 0;
    i64 before = rise(plane, ny, nx, y, first - 1, words);
    for (int k = 0; k < SITES; k++) {
        const i64 after = rise(plane, ny, nx, y, first + k, words);
        corners |= (after != before) << k;
        before = after;
    }
    for (; corners; corners &= corners - 1) {
        const int x = first + __ffs(corners) - 1;
        const u64 value = (u64)rise(plane, ny, nx, y, x, words) - (u64)rise(plane, ny, nx, y, x - 1, words);
        for (int view = 0; view < views; view++) {
            const i64* map = maps + (view * nz + z) * 4;
            const int v = place(map, y, mask, height - 2), u = place(map + 2, x, mask, width - 2);
            const int down = v % PLACES, right = u % PLACES;
            u64* pixel = (u64*)sums + (view * height + v / PLACES) * width + u / PLACES;
            atomicAdd(pixel, value * ((PLACES - down) * (PLACES - right)));
            atomicAdd(pixel + 1, value * ((PLACES - down) * right));
            atomicAdd(pixel + width, value * (down * (PLACES - right)));
            atomicAdd(pixel + width + 1, value * (down * right));
        }
    }
}

// Loading a batch before storing any of it keeps several reads in flight.
HELPER void running_sum(u64* values, int count, i64 stride) {
    enum { BATCH = 16 };
    u64 total = 0;
    for (int first = 0; first < count; first += BATCH) {
        u64 batch[BATCH];
        for (int k = 0; k < BATCH; k++) batch[k] = first + k < count ? values[(first + k) * stride] : 0;
        for (int k = 0; k < BATCH; k++) {
            total += batch[k];
            if (first + k < count) values[(first + k) * stride] = total;
        }
    }
}

KERNEL sum_down(i64 threads, i64* sums, i64 rows, i64 columns) {
    THREAD(index, threads);
    running_sum((u64*)sums + index / columns * (rows + 2) * (columns + 2) + index % columns, rows, columns + 2);
}

KERNEL sum_across(i64 threads, i64* sums, i64 rows, i64 columns) {
    THREAD(index, threads);
    running_sum((u64*)sums + (index / rows * (rows + 2) + index % rows) * (columns + 2), columns, 1);
}

// Unpacks the sums into (views, 2, rows, columns) images, blurred along x.
KERNEL blur_across(i64 threads, const i64* sums, i64 rows, i64 columns, const float* scales, const float* taps,
                   i64 size, float* images) {
    THREAD(index, threads);
    const i64 pixels = rows * columns, view = index / pixels;
    const int pixel = index - view * pixels, y = pixel / (int)columns, x = pixel % (int)columns, reach = size / 2;
    const float* along_x = taps + (view * 2 + 1) * size;
    const i64* line = sums + (view * (rows + 2) + y) * (columns + 2);
    float low = 0, high = 0;
    for (int k = 0; k < size; k++) {
        const u64 word = line[clamp(x + k - reach, 0, (int)columns - 1)];
        low += along_x[k] * (unsigned)word;
        high += along_x[k] * (unsigned)(word >> 32);
    }
    images[view * 2 * pixels + pixel] = low * scales[0];
    images[(view * 2 + 1) * pixels + pixel] = high * scales[1];
}

KERNEL add_blurred_down(i64 threads, const float* images, i64 rows, i64 columns, const float* taps, i64 size,
                        float* out) {
    THREAD(index, threads);
    const i64 pixels = rows * columns, image = index / pixels;
    const int y = (int)(index - image * pixels) / (int)columns, reach = size / 2;
    const float* along_y = taps + image / 2 * 2 * size;
    float total = 0;
    for (int k = 0; k < size; k++) {
        total += along_y[k] * images[index + (clamp(y + k - reach, 0, (int)rows - 1) - y) * columns];
    }
    out[index] += total;
}
