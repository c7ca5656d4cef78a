/* A separable filter that widens as the picture shrinks. Each pass rounds to bytes. */
#include <math.h>

#include "base/alloc.h"
#include "media/picture.h"

enum { FRACTION_BITS = 22 };

static double sinc(double x) {
    return x == 0 ? 1 : sin(M_PI * x) / (M_PI * x);
}

static const double filter_radius[] = {
    [RESIZE_BILINEAR] = 1, [RESIZE_BICUBIC] = 2, [RESIZE_LANCZOS] = 3};

static double filter_at(resize_filter filter, double x) {
    x = fabs(x);
    if (x >= filter_radius[filter]) return 0;
    if (filter == RESIZE_BILINEAR) return 1 - x;
    if (filter == RESIZE_LANCZOS) return sinc(x) * sinc(x / 3);
    return x < 1 ? (1.5 * x - 2.5) * x * x + 1 : ((-0.5 * x + 2.5) * x - 4) * x + 2;
}

/* The inputs of one output along an axis. */
typedef struct {
    size_t first, count;
    int32_t *weights;
} filter_taps;

static void place_taps(resize_filter filter, size_t from, size_t to, size_t at, filter_taps *taps) {
    double step = (double)from / (double)to, widening = fmax(step, 1);
    double centre = ((double)at + 0.5) * step, reach = filter_radius[filter] * widening, sum = 0;
    taps->first = (size_t)fmax(centre - reach + 0.5, 0);
    taps->count = MIN((size_t)(centre + reach + 0.5), from) - taps->first;
    double start = (double)taps->first - centre + 0.5;
    for (size_t i = 0; i < taps->count; i++)
        sum += filter_at(filter, (start + (double)i) / widening);
    for (size_t i = 0; i < taps->count; i++)
        taps->weights[i] = (int32_t)lround(filter_at(filter, (start + (double)i) / widening) / sum *
                                           (1 << FRACTION_BITS));
}

/* Resizes the rows, and writes them as columns, so that two passes resize both axes. */
static bool resize_and_transpose(const picture *from, size_t width, resize_filter filter,
                                 picture *to) {
    /* A few rows at a time stay in the cache, for all the outputs that read them. */
    enum { BAND = 64 };
    size_t most = MIN(from->width, 2 * 3 * (from->width / width + 1) + 1);
    filter_taps *taps = NEW_ARRAY(filter_taps, width);
    int32_t *weights = NEW_ARRAY(int32_t, width * most);
    *to = (picture){from->height, width, mem_alloc(from->height * width, 3)};
    bool has_memory = taps && weights && to->rgb;
    for (size_t x = 0; has_memory && x < width; x++) {
        taps[x].weights = weights + x * most;
        place_taps(filter, from->width, width, x, &taps[x]);
    }
    for (size_t top = 0; has_memory && top < from->height; top += BAND) {
        for (size_t x = 0; x < width; x++) {
            for (size_t y = top; y < MIN(top + BAND, from->height); y++) {
                const uint8_t *in = from->rgb + 3 * (y * from->width + taps[x].first);
                int32_t half = 1 << (FRACTION_BITS - 1), sums[3] = {half, half, half};
                for (size_t i = 0; i < taps[x].count; i++, in += 3) {
                    sums[0] += in[0] * taps[x].weights[i];
                    sums[1] += in[1] * taps[x].weights[i];
                    sums[2] += in[2] * taps[x].weights[i];
                }
                uint8_t *out = to->rgb + 3 * (x * from->height + y);
                for (int c = 0; c < 3; c++)
                    out[c] = (uint8_t)MIN(MAX(sums[c], 0) >> FRACTION_BITS, 255);
            }
        }
    }
    mem_free(weights);
    mem_free(taps);
    return has_memory;
}

keel_status picture_resize(const picture *from, size_t width, size_t height, resize_filter filter,
                           picture *resized, keel_error *err) {
    picture between;
    *resized = (picture){0};
    bool is_done = resize_and_transpose(from, width, filter, &between) &&
                   resize_and_transpose(&between, height, filter, resized);
    picture_free(&between);
    if (is_done) return KEEL_OK;
    picture_free(resized);
    return FAIL_MEMORY(err, "the resized picture");
}
