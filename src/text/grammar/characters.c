#include "text/grammar/characters.h"

#include <stdlib.h>

#include "base/alloc.h"
#include "text/utf8.h"

void char_set_add(char_set *set, uint32_t low, uint32_t high) {
    if (low > high) return;
    if (RESERVE(set->ranges, set->capacity, set->count + 1))
        set->ranges[set->count++] = (char_range){low, high};
    else
        set->failed = true;
}

static int compare_ranges(const void *a, const void *b) {
    return (int)((const char_range *)a)->low - (int)((const char_range *)b)->low;
}

static void add_without_surrogates(char_set *set, uint32_t low, uint32_t high) {
    char_set_add(set, low, MIN(high, FIRST_SURROGATE - 1));
    char_set_add(set, MAX(low, LAST_SURROGATE + 1), high);
}

void char_set_finish(char_set *set, bool complement) {
    if (set->count) qsort(set->ranges, set->count, sizeof *set->ranges, compare_ranges);
    char_set result = {.failed = set->failed};
    uint32_t gap_start = 0;
    for (size_t i = 0; i < set->count;) {
        char_range run = set->ranges[i];
        for (; i < set->count && set->ranges[i].low <= run.high + 1; i++)
            run.high = MAX(run.high, set->ranges[i].high);
        if (!complement)
            add_without_surrogates(&result, run.low, run.high);
        else if (run.low > 0)
            add_without_surrogates(&result, gap_start, run.low - 1);
        gap_start = run.high + 1;
    }
    if (complement) add_without_surrogates(&result, gap_start, LAST_CHARACTER);
    char_set_free(set);
    *set = result;
}

bool char_set_has(const char_set *set, uint32_t code) {
    size_t low = 0, high = set->count;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (set->ranges[middle].high < code)
            low = middle + 1;
        else
            high = middle;
    }
    return low < set->count && set->ranges[low].low <= code;
}

void char_set_free(char_set *set) {
    mem_free(set->ranges);
    *set = (char_set){0};
}

static bool take(slice *text, size_t size) {
    *text = (slice){text->data + size, text->size - size};
    return size > 0;
}

bool take_prefix(slice *text, const char *prefix) {
    return slice_starts_with(*text, slice_of(prefix)) && take(text, strlen(prefix));
}

static int digit_value(char c) {
    if (c >= '0' && c <= '9') return c - '0';
    return (c | 32) >= 'a' && (c | 32) <= 'f' ? (c | 32) - 'a' + 10 : 16;
}

bool take_hex(slice *text, size_t digits, uint32_t *value) {
    *value = 0;
    for (size_t i = 0; i < digits; i++) {
        if (i == text->size || digit_value(text->data[i]) == 16) return false;
        *value = *value << 4 | (uint32_t)digit_value(text->data[i]);
    }
    return take(text, digits);
}

bool take_character(slice *text, uint32_t *code) {
    return take(text, utf8_decode(*text, code));
}

bool take_decimal(slice *text, uint32_t *value) {
    size_t size = 0;
    for (uint64_t sum = 0; size < text->size && digit_value(text->data[size]) < 10; size++) {
        sum = MIN(sum * 10 + (uint64_t)digit_value(text->data[size]), INT32_MAX);
        *value = (uint32_t)sum;
    }
    return take(text, size);
}
