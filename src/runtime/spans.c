#include "runtime/spans.h"

#include "base/alloc.h"

const embedded_span *span_at(span_list spans, size_t position) {
    size_t low = 0, high = spans.count;
    while (low < high) {
        const embedded_span *span = &spans.items[(low + high) / 2];
        if (position < span->first)
            high = (low + high) / 2;
        else if (position - span->first < span->count)
            return span;
        else
            low = (low + high) / 2 + 1;
    }
    return NULL;
}

bool span_inputs_init(span_inputs *in, const model_info *info, const forward_shape *shape) {
    *in = (span_inputs){0};
    if (!shape->picture_tokens) return true;
    in->rows = NEW_ARRAY(float, shape->tokens *picture_width(info));
    in->keeps = NEW_ARRAY(float, shape->tokens);
    in->places = NEW_ARRAY(int32_t, 3 * shape->tokens);
    in->sights = NEW_ARRAY(int32_t, 2 * shape->tokens);
    return in->rows && in->keeps && in->places && in->sights;
}

void span_inputs_free(span_inputs *in) {
    mem_free(in->rows);
    mem_free(in->keeps);
    mem_free(in->places);
    mem_free(in->sights);
}

/* Where places are used, a picture takes up only as many as its longer side has tokens. */
static size_t places_saved(const embedded_span *span) {
    return span->count - MAX(span->columns, span->count / span->columns);
}

static void add_text(span_inputs *in, size_t width, size_t position, size_t place) {
    size_t row = in->count++;
    memset(in->rows + row * width, 0, width * sizeof *in->rows);
    in->keeps[row] = 1;
    for (size_t axis = 0; axis < 3; axis++) in->places[3 * row + axis] = (int32_t)place;
    in->sights[2 * row] = in->sights[2 * row + 1] = (int32_t)position;
}

static void add_embedded(span_inputs *in, size_t width, const embedded_span *span, size_t position,
                         size_t first_place, const float *rows) {
    size_t row = in->count++, index = position - span->first;
    memcpy(in->rows + row * width, rows + index * width, width * sizeof *rows);
    in->keeps[row] = 0;
    in->places[3 * row] = (int32_t)first_place;
    in->places[3 * row + 1] = (int32_t)(first_place + index / span->columns);
    in->places[3 * row + 2] = (int32_t)(first_place + index % span->columns);
    in->sights[2 * row] = (int32_t)position;
    in->sights[2 * row + 1] = (int32_t)(span->first + span->count - 1);
}

keel_status span_inputs_add(span_inputs *in, const model_info *info, span_list spans, size_t first,
                            size_t end, keel_error *err) {
    if (!in->rows) return KEEL_OK;
    size_t width = picture_width(info), saved = 0, position = first;
    for (size_t i = 0; i < spans.count && spans.items[i].first < end; i++) {
        const embedded_span *span = &spans.items[i];
        for (; position < span->first; position++) add_text(in, width, position, position - saved);
        size_t stop = MIN(end, span->first + span->count);
        const float *rows = NULL;
        if (position < stop) TRY(span->encode(span->user, &rows, err));
        for (; position < stop; position++)
            add_embedded(in, width, span, position, span->first - saved, rows);
        saved += places_saved(span);
    }
    for (; position < end; position++) add_text(in, width, position, position - saved);
    return KEEL_OK;
}

keel_status span_inputs_write(const span_inputs *in, const picture_inputs *ids, executable *exe,
                              keel_error *err) {
    const value_id inputs[] = {ids->rows, ids->keeps, ids->places, ids->sights};
    const void *const data[] = {in->rows, in->keeps, in->places, in->sights};
    for (size_t i = 0; in->rows && i < COUNT_OF(inputs); i++)
        if (inputs[i] != NO_VALUE) TRY(executable_write(exe, inputs[i], data[i], in->count, err));
    return KEEL_OK;
}
