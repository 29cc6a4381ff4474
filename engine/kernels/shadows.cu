// Sums of scaled and shifted images; see shadows.py.

enum { ROWS = 4 };

// Each thread computes four cells of one column, which share their weights along x.
KERNEL sum_shadows(i64 threads, const float* images, i64 count, i64 height, i64 width, const float* maps, double scale,
                   i64 rows, i64 columns, float* out) {
    THREAD(index, threads);
    const int bands = (rows + ROWS - 1) / ROWS, line = index / columns;
    const int j = index - line * columns, first = line % bands * ROWS, a = line / bands;
    float totals[ROWS] = {};
    for (int b = 0; b < count; b++) {
        const float* map = maps + (a * count + b) * 4;
        const float* image = images + b * height * width;
        const float per_area = (float)scale / (map[1] * map[3]);
        const Span across = span_of(map[2] + j * map[3], map[3], width);
        for (int k = 0; k < ROWS; k++) {
            const Span down = span_of(map[0] + (first + k) * map[1], map[1], height);
            float total = 0;
            for (int y = down.first; y < down.end; y++) {
                const float* row = image + y * (int)width;
                float sum = 0;
                for (int x = across.first; x < across.end; x++) sum += overlap(across, x) * row[x];
                total += overlap(down, y) * sum;
            }
            totals[k] += total * per_area;
        }
    }
    for (int k = 0; k < ROWS; k++) {
        if (first + k < rows) out[(a * rows + first + k) * columns + j] = totals[k];
    }
}

KERNEL least_reach(i64 threads, const double* lines, i64 count, i64 height, const double* maps, i64 rows, float* out) {
    THREAD(index, threads);
    float least = __int_as_float(0x7F800000);  // Infinity.
    for (int b = 0; b < count; b++) {
        const double* map = maps + (index / rows * count + b) * 4;
        const double y = map[0] + map[1] * (index % rows + 0.5);
        if (0 <= y && y < height) least = fminf(least, (float)(lines[b * height + (int)y] - map[2]) / (float)map[3]);
    }
    out[index] = least;
}
