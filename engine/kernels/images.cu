// Operations on one detector image; see images.py. Each thread computes one pixel.

HELPER float between(float low, float high, float share) { return low + share * (high - low); }

KERNEL look_up(i64 pixels, const float* points, const float* table, i64 size, double first_scale, double second_scale,
               float* out) {
    THREAD(pixel, pixels);
    const float a = points[pixel] * (float)first_scale, b = points[pixels + pixel] * (float)second_scale;
    const int i = clamp((int)a, 0, (int)size - 2), j = clamp((int)b, 0, (int)size - 2);
    for (int channel = 0; channel < 2; channel++) {
        const float* near = table + (i * size + j) * 2 + channel;
        const float* far = near + size * 2;
        const float low = between(near[0], near[2], b - j), high = between(far[0], far[2], b - j);
        out[channel * pixels + pixel] = between(low, high, a - i);
    }
}

KERNEL convolve(i64 pixels, const float* image, i64 rows, i64 columns, const float* taps, i64 size, i64 along_y,
                float* out) {
    THREAD(pixel, pixels);
    const int at = along_y ? (int)pixel / (int)columns : (int)pixel % (int)columns;
    const int count = along_y ? rows : columns, stride = along_y ? columns : 1;
    float total = taps[at] * image[pixel];
    for (int k = 1; k < size; k++) {
        const float before = image[pixel - min(k, at) * stride], after = image[pixel + min(k, count - 1 - at) * stride];
        total += taps[k * count + at] * (before + after);
    }
    out[pixel] = total;
}

KERNEL white_noise(i64 pixels, i64 seed, const float* quantiles, float* out) {
    THREAD(pixel, pixels);
    const u64 bits = random_bits(seed, pixel);
    out[pixel] = quantiles[(u16)bits] + quantiles[(u16)(bits >> 16)];
    out[pixels + pixel] = quantiles[(u16)(bits >> 32)] + quantiles[(u16)(bits >> 48)];
}

KERNEL bin_pixels(i64 pixels, const float* image, i64 height, i64 width, i64 factor, i64 columns, float* out) {
    THREAD(pixel, pixels);
    const int top = (int)pixel / (int)columns * factor, left = (int)pixel % (int)columns * factor;
    float total = 0;
    for (int y = top; y < top + factor && y < height; y++) {
        for (int x = left; x < left + factor && x < width; x++) total += image[y * width + x];
    }
    out[pixel] = total;
}

KERNEL warp(i64 pixels, const float* image, i64 height, i64 width, const float* m, i64 columns, float* out) {
    THREAD(pixel, pixels);
    const float row = (int)pixel / (int)columns + 0.5f, column = (int)pixel % (int)columns + 0.5f;
    const float scale = 1.0f / (m[6] * row + m[8] + m[7] * column);
    const float v = clamp((m[0] * row + m[2] + m[1] * column) * scale - 0.5f, 0.0f, height - 1.0f);
    const float u = clamp((m[3] * row + m[5] + m[4] * column) * scale - 0.5f, 0.0f, width - 1.0f);
    const int i = v, j = u, right = min(j + 1, (int)width - 1);
    const float* above = image + i * width;
    const float* below = image + min(i + 1, (int)height - 1) * width;
    out[pixel] = between(between(above[j], above[right], u - j), between(below[j], below[right], u - j), v - i);
}
