/* Scaling and printing an embedding. */
#include <math.h>
#include <stdio.h>

#include "embed/embed.h"

void embedding_normalize(float *vector, size_t size, int norm) {
    enum { INT16_RANGE = 32760 };
    if (norm == NORMALIZE_NOT) return;
    double largest = 0, sum = 0;
    for (size_t i = 0; i < size; i++) largest = MAX(largest, fabsf(vector[i]));
    if (largest == 0) return;
    for (size_t i = 0; i < size && norm != NORMALIZE_TO_INT16; i++) {
        double part = fabsf(vector[i]) / largest;
        sum += norm == NORMALIZE_EUCLIDEAN ? part * part : pow(part, norm);
    }
    double factor = (norm == NORMALIZE_TO_INT16 ? INT16_RANGE : pow(sum, -1.0 / norm)) / largest;
    for (size_t i = 0; i < size; i++) vector[i] = (float)(vector[i] * factor);
}

/* Nine digits give back the same float. Nearly all numbers are fractions, which this writes ten
 * times as fast as printf, whose work would otherwise rival a small model's. */
static bool append_fraction(strbuf *out, float number) {
    enum { DIGITS = 9, MOST_ZEROS = 5 };
    const double least = 1e8, limit = 1e9;
    char text[sizeof "-0." + MOST_ZEROS + DIGITS] = "-0.00000";
    size_t size = strlen("-0.") + DIGITS;
    double scaled = fabsf(number) * limit;
    for (int zeros = 0; scaled < least && zeros < MOST_ZEROS; zeros++, size++) scaled *= 10;
    if (!(scaled >= least && scaled + 0.5 < limit)) return false;
    uint32_t digits = (uint32_t)lrint(scaled);
    for (size_t i = 1; i <= DIGITS; i++, digits /= 10) text[size - i] = (char)('0' + digits % 10);
    strbuf_append(out, text + (number > 0), size - (number > 0));
    return true;
}

void embedding_append(strbuf *out, const float *vector, size_t size) {
    for (size_t i = 0; i < size; i++) {
        if (i) strbuf_putc(out, ',');
        if (!append_fraction(out, vector[i])) strbuf_printf(out, "%.9g", (double)vector[i]);
    }
}
