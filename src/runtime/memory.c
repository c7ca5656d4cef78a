#include "runtime/memory.h"

#include "runtime/blueprint.h"

enum {
    CONTEXT_STEP = 256,       /* a context that keel chooses is a multiple of this */
    LEAST_CONTEXT = 512,      /* and at least this, unless the model's own is less */
    FROM_FILE_CONTEXT = 4096, /* and at most this, where the weights compete for the memory */
    FROM_FILE_RATIO = 2,      /* weights above this many times the memory are too slow to use */
};

typedef struct {
    const model *m;
    device *dev;
    const engine_options *options;
    bool from_file;
    uint64_t available;
} budget;

typedef struct {
    memory_needs needs;
    uint64_t in_place; /* of the weights: bytes that are read in the file's mapping */
} tally;

/* Weights are never requantized, so a layout that is smaller than the file's is a reference to it.
 */
static uint64_t bytes_in_place(const weight_set *weights) {
    uint64_t bytes = 0;
    for (size_t i = 0; i < weights->where.graph->value_count; i++) {
        const graph_value *value = &weights->where.graph->values[i];
        if (value->role != ROLE_WEIGHT) continue;
        size_t stored = value->matrices * value->rows.fixed * value->stride;
        if (weights->layouts[i].bytes < stored) bytes += stored;
    }
    return bytes;
}

static keel_status count(const budget *b, size_t context, tally *t, keel_error *err) {
    blueprint print;
    TRY(blueprint_create(b->m, b->dev, b->options, context, b->from_file, &print, err));
    t->in_place = bytes_in_place(print.weights);
    t->needs = (memory_needs){
        .context = context,
        .weights = print.weights->bytes[HOST] + t->in_place,
        .kv_cache = states_bytes(&print.weights->where, HOST),
        .buffers = print.shape.outputs * model_describe(b->m)->vocab_size * sizeof(float),
    };
    keel_status status = KEEL_OK;
    for (size_t i = 0; i < print.bucket_count && status == KEEL_OK; i++) {
        size_t bytes[MAX_PLACES] = {0};
        status = executable_add_bytes(print.weights, &print.buckets[i], bytes, err);
        t->needs.buffers += bytes[HOST];
    }
    blueprint_free(&print);
    return status;
}

static bool fits(const budget *b, const tally *t) {
    if (!b->from_file) return memory_total(&t->needs) <= b->available;
    return memory_total(&t->needs) - t->in_place <= b->available &&
           t->needs.weights / FROM_FILE_RATIO <= b->available;
}

/* The largest context from `least` to `most` that fits. If none does, the tally at `least`. */
static keel_status find_largest(const budget *b, size_t least, size_t most, tally *best,
                                keel_error *err) {
    TRY(count(b, most, best, err));
    if (least == most || fits(b, best)) return KEEL_OK;
    TRY(count(b, least, best, err));
    if (!fits(b, best)) return KEEL_OK;
    size_t fitting = least / CONTEXT_STEP, too_many = ceil_div(most, CONTEXT_STEP);
    while (fitting + 1 < too_many) {
        size_t middle = (fitting + too_many) / 2;
        tally t;
        TRY(count(b, middle * CONTEXT_STEP, &t, err));
        if (fits(b, &t)) {
            fitting = middle;
            *best = t;
        } else {
            too_many = middle;
        }
    }
    return KEEL_OK;
}

static keel_status refuse(const budget *b, const memory_needs *needs, keel_error *err) {
    tally smaller;
    TRY(find_largest(b, MIN(CONTEXT_STEP, needs->context), needs->context, &smaller, err));
    error_set(err, KEEL_ERROR_MEMORY, "free some memory, or lower the batch size with -ub",
              "not enough memory on %s: with a context of %zu tokens the model needs %s (weights "
              "%s, KV cache %s, buffers %s), and %s is available",
              b->dev->info.name, needs->context, format_size(memory_total(needs)).text,
              format_size(needs->weights).text, format_size(needs->kv_cache).text,
              format_size(needs->buffers).text, format_size(b->available).text);
    uint64_t rest = smaller.needs.kv_cache + smaller.needs.buffers;
    bool smallest_cache = b->options->key_type == TYPE_Q8_0 && b->options->value_type == TYPE_Q8_0;
    if (fits(b, &smaller))
        error_remedy(err, "a context of %zu tokens would fit: use -c %zu%s", smaller.needs.context,
                     smaller.needs.context,
                     smallest_cache ? "" : ", or shrink the KV cache with -ctk q8_0 -ctv q8_0");
    else if (rest < b->available)
        error_remedy(err,
                     "weights of up to %s would fit: use a smaller model or quantization, or free "
                     "some memory",
                     format_size(b->available - rest).text);
    return KEEL_ERROR_MEMORY;
}

static size_t own_context(const model *m) {
    return MIN(model_describe(m)->trained_context, MAX_CONTEXT);
}

keel_status memory_count(const model *m, device *dev, const engine_options *options,
                         memory_needs *needs, keel_error *err) {
    TRY(engine_options_check(options, model_describe(m), err));
    budget b = {.m = m, .dev = dev, .options = options};
    tally t;
    TRY(count(&b, options->context ? options->context : own_context(m), &t, err));
    *needs = t.needs;
    return KEEL_OK;
}

keel_status memory_choose(const model *m, device *dev, const engine_options *options,
                          memory_choice *choice, keel_error *err) {
    TRY(engine_options_check(options, model_describe(m), err));
    /* The margin is for what is not counted: page tables, stacks, a tokenizer, a front end. */
    uint64_t margin = MIN(dev->info.free_bytes / 16, 256 * MIB);
    budget resident = {m, dev, options, false, dev->info.free_bytes - margin};
    size_t most = options->context ? options->context : own_context(m);
    size_t least = options->context ? most : MIN(most, LEAST_CONTEXT);

    tally t;
    TRY(find_largest(&resident, least, most, &t, err));
    *choice = (memory_choice){t.needs, false};
    if (fits(&resident, &t)) return KEEL_OK;

    budget from_file = resident;
    from_file.from_file = true;
    TRY(find_largest(&from_file, least, MAX(least, MIN(most, FROM_FILE_CONTEXT)), &t, err));
    if (!fits(&from_file, &t)) return refuse(&resident, &choice->needs, err);
    *choice = (memory_choice){t.needs, true};
    return KEEL_OK;
}
