// Monte Carlo transport of photons; transport.py has the method and the layout of the tables.

enum { PHOTO, COMPTON, RAYLEIGH, KERMA };
#define KEV_STEP 0.25f
#define ELECTRON_KEV 510.999f
#define LOWEST_KEV 3.0f
#define TALLY_UNIT 1048576.0f
#define LIGHTEST 0.25f
#define DOWNWARD -0.2f

struct Vector { float z, y, x; };
struct Box { Vector low, high; float label; };
struct Pair { float u, v; };
struct Hit { int box; float entry, leave; };

HELPER Pair draw(u64& state) {
    state += GOLDEN;
    const u64 bits = scramble(state);
    return {((int)(bits >> 41) + 0.5f) / 8388608.0f, ((int)(bits & 0x7FFFFF) + 0.5f) / 8388608.0f};
}

HELPER Vector along(Vector at, Vector d, float distance) {
    return {at.z + distance * d.z, at.y + distance * d.y, at.x + distance * d.x};
}

HELPER void narrow(float low, float high, float at, float inverse, float& start, float& end) {
    const float first = (low - at) * inverse, second = (high - at) * inverse;
    start = fmaxf(start, fminf(first, second));
    end = fminf(end, fmaxf(first, second));
}

HELPER Hit next_box(const Box* boxes, int count, int left, Vector at, Vector d) {
    const Vector inverse = {1 / d.z, 1 / d.y, 1 / d.x};
    Hit hit = {-1, 3e38f, 0};
    for (int box = 0; box < count; box++) {
        float start = 0, end = 3e38f;
        narrow(boxes[box].low.z, boxes[box].high.z, at.z, inverse.z, start, end);
        narrow(boxes[box].low.y, boxes[box].high.y, at.y, inverse.y, start, end);
        narrow(boxes[box].low.x, boxes[box].high.x, at.x, inverse.x, start, end);
        if (start < end && start < hit.entry && !(left >> box & 1)) hit = {box, start, end};
    }
    return hit;
}

HELPER int cell(float at, float low, float high, int count) {
    return clamp((int)((at - low) * (count / (high - low))), 0, count - 1);
}

HELPER float between(const float* table, int stride, float share) {
    return table[0] + share * (table[stride] - table[0]);
}

HELPER Vector turn(Vector d, float cosine, float share) {
    const float sine = sqrtf(fmaxf(1 - cosine * cosine, 0)), azimuth = 6.28318531f * share;
    const float first = sine * cosf(azimuth), second = sine * sinf(azimuth);
    const float sign = d.z >= 0 ? 1 : -1, a = -1 / (sign + d.z), b = d.x * d.y * a;
    return {cosine * d.z - first * sign * d.x - second * d.y,
            cosine * d.y + first * sign * b + second * (sign + d.y * d.y * a),
            cosine * d.x + first * (1 + sign * d.x * d.x * a) + second * b};
}

// One thread follows one photon.
KERNEL transport(i64 threads, const u8* labels, const float* box_table, const float* sections, const float* majorants,
                 const float* cosines, const float* sources, const float* fields, const float* energies,
                 const float* heel, const float* response, const float* layout, i64 nz, i64 ny, i64 nx, i64 box_count,
                 i64 rows, i64 quantiles, i64 views, i64 energy_count, i64 bands, i64 directions, i64 angles,
                 i64 cells_y, i64 cells_x, i64 seed, i64* doses, i64* scatter) {
    THREAD(index, threads);
    const Box* boxes = (const Box*)box_table;
    const int view = index % views;
    const Vector source = ((const Vector*)sources)[view];
    const float* field = fields + view * 4;
    u64 state = random_bits(seed, index);
    Pair r = draw(state);
    Vector at = source;
    Vector d = {-at.z, field[0] + r.u * (field[2] - field[0]) - at.y, field[1] + r.v * (field[3] - field[1]) - at.x};
    d = along({0, 0, 0}, d, 1 / sqrtf(d.z * d.z + d.y * d.y + d.x * d.x));
    const float rank = draw(state).u;
    const int band = min((int)(rank * bands), (int)bands - 1);
    const int direction = min((int)((d.x + 1) * 0.5f * directions), (int)directions - 1);
    const float weight = -d.z * d.z * d.z * heel[band * directions + direction] * TALLY_UNIT;
    float kev = energies[min((int)(rank * energy_count), (int)energy_count - 1)], kerma = 0, alive = 1;
    bool scattered = false;
    int left = 0;
    while (kev > LOWEST_KEV) {
        const Hit hit = next_box(boxes, box_count, left, at, d);
        if (hit.box < 0) break;
        const Box box = boxes[hit.box];
        const int row = kev / KEV_STEP;
        const float share = kev / KEV_STEP - row;
        const float majorant = between(majorants + hit.box * rows + row, 1, share), mean_path = 1 / majorant;
        float distance = hit.entry, photo = 0, compton = 0, total = 0, chance = 0;
        int label = box.label;
        while (true) {
            r = draw(state);
            distance -= logf(r.u) * mean_path;
            if (distance >= hit.leave) break;
            if (hit.box == 0) {
                const Vector p = along(at, d, distance);
                const i64 line = cell(p.z, box.low.z, box.high.z, nz) * ny + cell(p.y, box.low.y, box.high.y, ny);
                label = labels[line * nx + cell(p.x, box.low.x, box.high.x, nx)];
            }
            const float* s = sections + (label * rows + row) * 4;
            photo = between(s + PHOTO, 4, share);
            compton = photo + between(s + COMPTON, 4, share);
            kerma += between(s + KERMA, 4, share) * mean_path * alive;
            chance = r.v * majorant;
            total = compton + between(s + RAYLEIGH, 4, share);
            if (chance < total) break;
        }
        if (distance >= hit.leave) {
            left |= 1 << hit.box;
            continue;
        }
        alive *= 1 - photo / total;
        chance = photo + chance * (1 - photo / total);
        at = along(at, d, distance);
        r = draw(state);
        const int kind = chance >= compton, near = kev / KEV_STEP + 0.5f;
        const float place = r.u * (quantiles - 1);
        const int quantile = min((int)place, (int)quantiles - 2);
        const float* table = cosines + ((label * rows + near) * 2 + kind) * quantiles;
        const float cosine = between(table + quantile, 1, place - quantile);
        if (kind == 0) kev /= 1 + kev / ELECTRON_KEV * (1 - cosine);
        d = turn(d, cosine, r.v);
        const float lightest = d.z < DOWNWARD ? LIGHTEST : 1;
        if (alive < lightest) {
            if (draw(state).u * lightest >= alive) {
                kev = 0;
                break;
            }
            alive = lightest;
        }
        scattered = true;
        left = 0;
    }
    if (kerma > 0) atomicAdd((u64*)doses + view, (u64)(weight * kerma + 0.5f));
    if (!scattered || kev <= LOWEST_KEV || d.z >= 0) return;
    at = along(at, d, -at.z / d.z);
    const float down = (at.y - layout[0]) / layout[2], across = (at.x - layout[1]) / layout[2];
    if (!(0 <= down && down < cells_y && 0 <= across && across < cells_x)) return;
    const float shaded = layout[3] * fabsf(d.y / d.z + (at.y - source.y) / source.z) +
                         layout[4] * fabsf(d.x / d.z + (at.x - source.x) / source.z);
    const int angle = min((int)(-d.z * angles), (int)angles - 1);
    const float absorbed = response[(int)(kev / KEV_STEP + 0.5f) * angles + angle] * fmaxf(1 - shaded, 0);
    u64* tally = (u64*)scatter + (view * cells_y + (int)down) * cells_x + (int)across;
    atomicAdd(tally, (u64)(weight * alive * absorbed + 0.5f));
}
