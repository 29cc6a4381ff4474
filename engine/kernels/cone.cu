// Cone-beam projection and back-projection; see cone.py. A frame is a grid's origin and spacing, and a fan one view.

// Interpolates a line, which repeats its first value before its start and is zero past its end.
HELPER float along_line(const float* line, int count, float at) {
    at = fmaxf(at, 0);
    const int cell = (int)at;
    if (cell >= count) return 0;
    return line[cell] + (at - cell) * ((cell + 1 < count ? line[cell + 1] : 0) - line[cell]);
}

KERNEL project_cone(i64 threads, const float* volume, i64 nz, i64 ny, i64 nx, const double* frame, const double* fans,
                    i64 rows, i64 columns, float* out) {
    THREAD(index, threads);
    const i64 line = index / columns, column = index - line * columns, row = line % rows;
    const double* fan = fans + 6 * (line / rows);
    const double dz = fan[2] + (row + 0.5) * fan[4] - fan[0], dy = fan[3] + (row + 0.5) * fan[5] - fan[1];
    const double dx = (column + 0.5) * sqrt(fan[4] * fan[4] + fan[5] * fan[5]);
    const int axis = fabs(dy) / frame[4] > fabs(dz) / frame[3];
    const double along = axis ? dy / frame[4] : dz / frame[3], across = axis ? dz / frame[3] : dy / frame[4];
    const double first = -(fan[axis] - frame[axis]) / frame[3 + axis] / along;
    const float side = (fan[1 - axis] - frame[1 - axis]) / frame[4 - axis] + first * across, slope = across / along;
    const float x = (first * dx - frame[2]) / frame[5], rise = dx / along / frame[5];
    const int planes = axis ? ny : nz, width = axis ? nz : ny;
    const i64 plane_stride = axis ? nx : ny * nx, side_stride = axis ? ny * nx : nx;
    float total = 0;
    for (int plane = 0; plane < planes; plane++) {
        const float at = side + plane * slope;
        const int near = (int)floorf(at);
        for (int k = max(near, 0); k < min(near + 2, width); k++) {
            const float* voxels = volume + plane * plane_stride + k * side_stride;
            total += (1 - fabsf(at - k)) * along_line(voxels, nx, x + plane * rise);
        }
    }
    out[index] = total * (float)(sqrt(dz * dz + dy * dy + dx * dx) / fabs(along));
}

KERNEL back_project_cone(i64 threads, const float* images, i64 views, i64 rows, i64 columns, const double* frame,
                         const double* fans, i64 weighted, i64 ny, i64 nx, float* out) {
    THREAD(index, threads);
    const i64 line = index / nx;
    const float z = frame[0] + line / ny * frame[3], y = frame[1] + line % ny * frame[4];
    const float x = frame[2] + (index - line * nx) * frame[5];
    float total = 0;
    for (i64 view = 0; view < views; view++) {
        const double* fan = fans + 6 * view;
        const float step_z = fan[4], step_y = fan[5], square = step_z * step_z + step_y * step_y;
        const float to_z = fan[2] - fan[0], to_y = fan[3] - fan[1], dz = z - (float)fan[0], dy = y - (float)fan[1];
        const float zoom = (to_y * step_z - to_z * step_y) / (dy * step_z - dz * step_y);
        const float at = ((zoom * dz - to_z) * step_z + (zoom * dy - to_y) * step_y) / square - 0.5f;
        const int near = (int)floorf(at);
        for (int k = max(near, 0); k < min(near + 2, (int)rows); k++) {
            const float value = along_line(images + (view * rows + k) * columns, columns, x * zoom / sqrtf(square) - 0.5f);
            total += (1 - fabsf(at - k)) * value * (weighted ? zoom * zoom : 1);
        }
    }
    out[index] = total;
}
