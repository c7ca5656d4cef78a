#include "hub/convert/stream.h"

#include <stdatomic.h>

#include "base/alloc.h"
#include "os/file.h"
#include "os/pool.h"

/* A span is one thread's piece of a row, and a batch of spans is written at once. */
enum { SPAN_WEIGHTS = 2048, BATCH_SPANS = 1024, QUANTIZATION_VERSION = 2 };

keel_status tensor_plan_add(tensor_plan *plan, const planned_tensor *tensor, keel_error *err) {
    if (!RESERVE(plan->tensors, plan->capacity, plan->count + 1))
        return FAIL_MEMORY(err, "the list of tensors");
    plan->tensors[plan->count++] = *tensor;
    recipe_note_tensor(&plan->outline, slice_of(tensor->name));
    return KEEL_OK;
}

keel_status tensor_plan_add_part(tensor_plan *plan, tensor_part part, keel_error *err) {
    if (!RESERVE(plan->parts, plan->part_capacity, plan->part_count + 1))
        return FAIL_MEMORY(err, "the list of tensors");
    plan->parts[plan->part_count++] = part;
    plan->tensors[plan->count - 1].part_count++;
    return KEEL_OK;
}

void tensor_plan_free(tensor_plan *plan) {
    mem_free(plan->tensors);
    mem_free(plan->parts);
    *plan = (tensor_plan){0};
}

keel_status check_not_output(const char *path, const char *output, keel_error *err) {
    if (!output || !file_is_same(path, output)) return KEEL_OK;
    return FAIL(err, KEEL_ERROR_ARGUMENT, "give another path for the output",
                "the output %s would overwrite the input %s", output, path);
}

typedef struct {
    const conversion *job;
    thread_pool *pool;
    uint8_t *buffer;
    uint64_t done, total; /* bytes of input */
} stream;

enum { BAD_INPUT = 1, BAD_OUTPUT = 2 };

typedef struct {
    const tensor_part *part;
    tensor_type type;
    size_t row_spans, first_span;
    uint8_t *buffer;
    atomic_uint *faults;
} batch;

/* The place of a span's first weight in the part, before any interleaving. */
static size_t span_start(const batch *work, size_t span) {
    return span / work->row_spans * work->part->row_weights + span % work->row_spans * SPAN_WEIGHTS;
}

/* transformers rotates element i of a head with element i + half, and GGUF's llama with i + 1. */
static size_t source_row(const tensor_part *part, size_t row) {
    if (!part->head_rows) return row;
    size_t within = row % part->head_rows;
    return row - within + within % 2 * (part->head_rows / 2) + within / 2;
}

/* Collects a span whose weights lie apart in the input, which is F32, F16 or BF16. */
static const uint8_t *gather_columns(const tensor_part *part, size_t row_start, size_t first,
                                     size_t count, uint8_t *gathered) {
    const part_order *order = &part->order;
    size_t size = type_row_bytes(part->type, 1);
    for (size_t i = 0; i < count; i++) {
        size_t at = row_start + order->column(order->config, order->layer, first + i);
        memcpy(gathered + i * size, part->data + at * size, size);
    }
    return gathered;
}

/* transformers packs weights 2i and 2i + 1 in a byte, and GGUF weights i and i + 16. */
static const uint8_t *gather_mxfp4(const tensor_part *part, size_t row, size_t first, size_t count,
                                   uint8_t *gathered) {
    enum { BLOCK = 32, HALF = BLOCK / 2 };
    uint8_t *out = gathered;
    for (size_t i = first / BLOCK; i < (first + count) / BLOCK; i++) {
        size_t block = row * part->row_blocks + i;
        const uint8_t *codes = part->data + block * HALF;
        *out++ = part->scales[block];
        for (size_t j = 0; j < HALF; j++) {
            unsigned shift = j % 2 * 4;
            *out++ =
                (uint8_t)((codes[j / 2] >> shift & 15) | (codes[(HALF + j) / 2] >> shift) << 4);
        }
    }
    return gathered;
}

static void convert_span(const void *argument, size_t item, int thread) {
    (void)thread;
    const batch *work = argument;
    const tensor_part *part = work->part;
    const part_order *order = &part->order;
    size_t start = span_start(work, work->first_span + item);
    size_t row = source_row(part, start / part->row_weights), column = start % part->row_weights;
    size_t count = MIN(SPAN_WEIGHTS, part->row_weights - column);
    size_t row_start =
        order->row ? order->row(order->config, order->layer, row) : row * part->row_weights;
    uint8_t gathered[SPAN_WEIGHTS * sizeof(float)];
    const uint8_t *in = part->scales ? gather_mxfp4(part, row, column, count, gathered)
                        : order->column
                            ? gather_columns(part, row_start, column, count, gathered)
                            : part->data + type_row_bytes(part->type, row_start + column);
    uint8_t *out =
        work->buffer + type_row_bytes(work->type, start - span_start(work, work->first_span));

    if (!type_row_is_finite(part->type, in, count)) {
        atomic_fetch_or(work->faults, BAD_INPUT);
        return;
    }
    if (part->type == work->type && part->scale == 0 && !part->value) {
        memcpy(out, in, type_row_bytes(part->type, count));
        return;
    }
    float weights[SPAN_WEIGHTS];
    type_decode_row(part->type, in, count, weights);
    for (size_t i = 0; part->value && i < count; i++) weights[i] = part->value(weights[i]);
    if (part->scale != 0)
        for (size_t i = 0; i < count; i++) weights[i] = (weights[i] + part->shift) * part->scale;
    type_encode_row(work->type, weights, count, out);
    if (!type_row_is_finite(work->type, out, count)) atomic_fetch_or(work->faults, BAD_OUTPUT);
}

static keel_status report_progress(const stream *flow, keel_error *err) {
    if (progress_report(flow->job->options->progress, "converting", flow->done, flow->total))
        return KEEL_OK;
    return FAIL(err, KEEL_ERROR_CANCELLED, "run the command again to start over",
                "the conversion was cancelled");
}

static keel_status stream_part(stream *flow, const char *name, const tensor_part *part,
                               tensor_type type, keel_error *err) {
    atomic_uint faults = 0;
    batch work = {part, type, ceil_div(part->row_weights, SPAN_WEIGHTS), 0, flow->buffer, &faults};
    size_t spans = part->rows * work.row_spans;
    for (; work.first_span < spans; work.first_span += BATCH_SPANS) {
        size_t count = MIN(BATCH_SPANS, spans - work.first_span);
        pool_run(flow->pool, count, convert_span, &work);
        if (faults & BAD_INPUT)
            return FAIL(err, KEEL_ERROR_NUMERIC, "the weights are damaged: get another copy",
                        "%s: tensor %s holds a NaN or an infinity", flow->job->options->input,
                        name);
        if (faults & BAD_OUTPUT)
            return FAIL(err, KEEL_ERROR_NUMERIC, "convert to BF16 or F32, which have more range",
                        "%s: tensor %s holds a value too large for %s", flow->job->options->input,
                        name, type_name(type));
        size_t start = span_start(&work, work.first_span);
        size_t weights = span_start(&work, work.first_span + count) - start;
        TRY(gguf_writer_write(flow->job->writer, flow->buffer, type_row_bytes(type, weights), err));
        size_t read = type_row_bytes(part->type, weights);
        if (part->scales)
            file_map_done_with(part->data, (part->rows - 1) * part->row_blocks * 16);
        else if (part->is_mapped && (part->order.row || part->order.column))
            file_map_done_with(part->data, type_row_bytes(part->type, part->stored_weights));
        else if (part->is_mapped)
            file_map_done_with(part->data + type_row_bytes(part->type, start), read);
        flow->done += read;
        TRY(report_progress(flow, err));
    }
    return KEEL_OK;
}

static tensor_type output_type(const conversion *job, const tensor_plan *plan,
                               const planned_tensor *tensor) {
    slice name = slice_of(tensor->name);
    if (tensor->type == TYPE_I32 || tensor->keeps_type ||
        !recipe_applies_to(&plan->outline, name, tensor->dims))
        return tensor->type;
    return recipe_choose(job->chosen, &plan->outline, name, tensor->dims[0]);
}

static void declare_tensors(const conversion *job, const tensor_plan *plan) {
    gguf_add_u32(job->writer, "general.quantization_version", QUANTIZATION_VERSION);
    gguf_add_u32(job->writer, "general.file_type", job->chosen->file_type);
    for (size_t i = 0; i < plan->count; i++) {
        const planned_tensor *tensor = &plan->tensors[i];
        gguf_add_tensor(job->writer, slice_of(tensor->name), output_type(job, plan, tensor),
                        tensor->dim_count, tensor->dims);
    }
}

static keel_status stream_all(stream *flow, const tensor_plan *plan, keel_error *err) {
    for (size_t i = 0; i < plan->part_count; i++) {
        const tensor_part *part = &plan->parts[i];
        flow->total += type_row_bytes(part->type, part->rows * part->row_weights);
    }
    TRY(report_progress(flow, err));
    for (size_t i = 0, next_part = 0; i < plan->count; i++) {
        const planned_tensor *tensor = &plan->tensors[i];
        tensor_type type = output_type(flow->job, plan, tensor);
        for (size_t j = 0; j < tensor->part_count; j++)
            TRY(stream_part(flow, tensor->name, &plan->parts[next_part++], type, err));
    }
    return KEEL_OK;
}

keel_status stream_tensors(const conversion *job, const tensor_plan *plan, keel_error *err) {
    declare_tensors(job, plan);
    stream flow = {.job = job};
    TRY(pool_create(job->options->threads, &flow.pool, err));
    flow.buffer = mem_alloc(BATCH_SPANS, SPAN_WEIGHTS * sizeof(float));
    keel_status status =
        flow.buffer ? stream_all(&flow, plan, err) : FAIL_MEMORY(err, "converting tensors");
    mem_free(flow.buffer);
    pool_free(flow.pool);
    return status;
}
