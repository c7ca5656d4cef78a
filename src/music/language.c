#include "music/language.h"

#include "base/alloc.h"
#include "music/language_config.h"
#include "music/shelf.h"
#include "runtime/engine.h"
#include "runtime/memory.h"

enum { PROMPT_BATCH = 256 };

typedef struct {
    runner *run;
    symbol_id rows;
    value_id states, logits;
} head_network;

struct language_model {
    const gguf_file *file;
    model *trunk;
    const gguf_tensor *embedding;
    const char *head_name;
    language_info info;

    /* The plan */
    const music_job *job;
    language_options options;
    engine_options wanted;
    memory_needs needs[MAX_PLACES];
    head_network heads[MAX_LANGUAGE_HEADS];

    /* While it is loaded */
    engine *engine;
    float *rows, *states, *logits;
};

/* Opening */

static keel_status read_model(language_model *lm, json_t *json, keel_error *err) {
    trunk_config config = {.prefix = gguf_find_tensor(lm->file, "norm.weight") ? "" : "model."};
    TRY(language_config_read(lm->file, json, &config, err));
    const char *table = *config.prefix ? "model.embed_tokens.weight" : "embed_tokens.weight";
    TRY(tensor_get(lm->file, table, &lm->embedding, err));
    lm->info = (language_info){.width = config.info.width,
                               .vocab_size = lm->embedding->dims[1],
                               .trained_context = config.info.trained_context};
    TRY(tensor_get_shaped(lm->file, table, SHAPE(lm->info.vocab_size, lm->info.width),
                          &lm->embedding, err));
    bool tied = !json_is_false(json_object_get(json, "tie_word_embeddings")) &&
                !gguf_find_tensor(lm->file, "lm_head.weight");
    lm->head_name = tied ? table : "lm_head.weight";
    return model_open_trunk(lm->file, &config, &lm->trunk, err);
}

keel_status language_open(const gguf_file *file, json_t *config, language_model **opened,
                          keel_error *err) {
    language_model *lm = NEW(language_model);
    if (!lm) return FAIL_MEMORY(err, "the language model");
    lm->file = file;
    keel_status status = read_model(lm, config, err);
    if (status == KEEL_OK)
        *opened = lm;
    else
        language_close(lm);
    return status;
}

static void forget_plan(language_model *lm) {
    language_unload(lm);
    for (size_t i = 0; i < MAX_LANGUAGE_HEADS; i++) runner_free(lm->heads[i].run);
    memset(lm->heads, 0, sizeof lm->heads);
}

void language_close(language_model *lm) {
    if (!lm) return;
    forget_plan(lm);
    model_close(lm->trunk);
    mem_free(lm);
}

const language_info *language_describe(const language_model *lm) {
    return &lm->info;
}

keel_status language_embed(const language_model *lm, const token_id *tokens, size_t count,
                           float *rows, keel_error *err) {
    size_t width = lm->info.width, bytes = type_row_bytes(lm->embedding->type, width);
    for (size_t i = 0; i < count; i++) {
        if (tokens[i] < 0 || (size_t)tokens[i] >= lm->info.vocab_size)
            return FAIL(err, KEEL_ERROR_FORMAT, REMEDY_DAMAGED,
                        "%s: token %d is needed, but the embedding table has %zu rows",
                        gguf_path(lm->file), tokens[i], lm->info.vocab_size);
        type_decode_row(lm->embedding->type, lm->embedding->data + (size_t)tokens[i] * bytes, width,
                        rows + i * width);
    }
    return KEEL_OK;
}

/* Planning */

static keel_status plan_head(language_model *lm, token_range range, head_network *head,
                             memory_room *room, keel_error *err) {
    const language_info *info = &lm->info;
    if ((size_t)range.first + range.count > info->vocab_size)
        return FAIL(err, KEEL_ERROR_FORMAT, REMEDY_DAMAGED,
                    "%s: the vocabulary has %zu tokens, and %zu are needed", gguf_path(lm->file),
                    info->vocab_size, (size_t)range.first + range.count);
    TRY(runner_create(lm->file, "the language model's head", &head->run, err));
    builder *b = &head->run->net.b;
    row_count rows = build_symbol(b, lm->options.sequences);
    head->rows = rows.symbol;
    head->states = build_input(b, "states", TYPE_F32, rows, info->width);
    value_id weight = network_matrix_rows(&head->run->net, lm->head_name, info->vocab_size,
                                          info->width, (size_t)range.first, range.count);
    head->logits = build_matmul(b, weight, head->states);
    build_output(b, "logits", head->logits);
    TRY(runner_finish(head->run, err));
    return runner_place(head->run, room, err);
}

static bool is_all_f32(const gguf_file *file) {
    for (size_t i = 0; i < gguf_tensor_count(file); i++)
        if (gguf_tensor_at(file, i)->type != TYPE_F32) return false;
    return true;
}

/* The engine gets what the stage's other networks leave. */
static engine_options options_within(const language_model *lm, const memory_room *room) {
    engine_options wanted = engine_defaults();
    wanted.context = lm->options.context;
    wanted.batch = PROMPT_BATCH;
    wanted.sequences = lm->options.sequences;
    if (is_all_f32(lm->file)) wanted.key_type = wanted.value_type = TYPE_F32;
    wanted.many_logits = lm->options.all_states;
    wanted.in_step = wanted.quiet = true;
    wanted.offload = lm->job->order->offload;
    wanted.progress = lm->job->order->loading;
    for (size_t place = 0; place <= room->devices->gpu_count; place++) {
        wanted.set_aside[place] = room->taken[place];
        if (place != HOST)
            wanted.set_aside[HOST] +=
                taken_from_host(&device_at(room->devices, place)->info, room->taken[place]);
    }
    return wanted;
}

static void warn_if_slow(const language_model *lm, const engine_layout *layout) {
    size_t on_gpus = offload_layers(&layout->share);
    if (lm->job->devices->gpu_count && lm->wanted.offload.layers == LAYERS_AUTO &&
        on_gpus < offloadable_layers(model_describe(lm->trunk)))
        log_line(LOG_WARNING,
                 "the %s does not fit in GPU memory, so %s of it runs on the CPU, which is slower",
                 lm->options.name, on_gpus ? "part" : "all");
    if (layout->from_file)
        log_line(LOG_WARNING,
                 "the %s does not fit in memory, so it is read from disk as needed, which is slow",
                 lm->options.name);
}

/* The engine's remedies name flags that only the text commands have. */
static keel_status in_own_words(const language_model *lm, keel_status status, keel_error *err) {
    if (status == KEEL_OK || status == KEEL_ERROR_CANCELLED) return status;
    error_prefix(err, "the %s", lm->options.name);
    if (status == KEEL_ERROR_MEMORY)
        error_remedy(err, "free some memory, or use smaller model files or a shorter song");
    if (status == KEEL_ERROR_NUMERIC)
        error_remedy(err, "download its file again, or try another device with --device");
    return status;
}

keel_status language_plan(language_model *lm, const music_job *job, const language_options *options,
                          keel_error *err) {
    forget_plan(lm);
    lm->job = job;
    lm->options = *options;
    memory_room room = options->room ? *options->room : music_room(job, 0);
    for (size_t i = 0; i < MAX_LANGUAGE_HEADS; i++)
        if (options->heads[i].count)
            TRY(plan_head(lm, options->heads[i], &lm->heads[i], &room, err));
    lm->wanted = options_within(lm, &room);
    memory_choice choice;
    TRY(in_own_words(lm, memory_choose(lm->trunk, job->devices, &lm->wanted, NULL, &choice, err),
                     err));
    warn_if_slow(lm, &choice.layout);
    memcpy(lm->needs, choice.on, sizeof lm->needs);
    for (size_t place = 0; place < MAX_PLACES; place++)
        room.taken[place] += memory_total(&choice.on[place]);
    music_report_plan(options->name, &room);
    return KEEL_OK;
}

/* Running */

keel_status language_load(language_model *lm, keel_error *err) {
    language_unload(lm);
    size_t most_logits = 0;
    for (size_t i = 0; i < MAX_LANGUAGE_HEADS; i++) {
        most_logits = MAX(most_logits, lm->options.heads[i].count);
        if (lm->heads[i].run) TRY(music_load(lm->job, lm->heads[i].run, err));
    }
    lm->rows = NEW_ARRAY(float, PROMPT_BATCH * lm->info.width);
    lm->states = NEW_ARRAY(float, lm->options.sequences * lm->info.width);
    lm->logits = NEW_ARRAY(float, lm->options.sequences *most_logits);
    if (!lm->rows || !lm->states || !lm->logits) return FAIL_MEMORY(err, "the language model");
    lm->wanted.offer = shelf_offer(lm->job, lm->needs);
    return in_own_words(
        lm, engine_create(lm->trunk, lm->job->devices, &lm->wanted, &lm->engine, err), err);
}

void language_unload(language_model *lm) {
    engine_free(lm->engine);
    for (size_t i = 0; i < MAX_LANGUAGE_HEADS; i++)
        if (lm->heads[i].run) runner_unload(lm->heads[i].run);
    mem_free(lm->rows);
    mem_free(lm->states);
    mem_free(lm->logits);
    lm->engine = NULL;
    lm->rows = lm->states = lm->logits = NULL;
}

/* Runs lm->rows, and keeps the state of each chunk's last output. */
static keel_status run(language_model *lm, const engine_chunk *chunks, size_t count,
                       keel_error *err) {
    TRY(in_own_words(lm, engine_step_trunk(lm->engine, chunks, count, lm->rows, err), err));
    size_t width = lm->info.width, outputs = 0;
    for (size_t i = 0; i < count; i++) {
        outputs += chunks[i].outputs;
        if (chunks[i].outputs)
            memcpy(lm->states + chunks[i].sequence * width, engine_logits(lm->engine, outputs - 1),
                   width * sizeof(float));
    }
    return KEEL_OK;
}

/* The engine reads only the embeddings. It is told the tokens so that it can share their pages. */
static keel_status feed(language_model *lm, size_t sequence, const token_id *tokens, size_t count,
                        bool is_shared, float *states, keel_error *err) {
    const engine_limits *limits = engine_describe(lm->engine);
    size_t width = lm->info.width, most = states ? limits->outputs : limits->batch;
    bool is_long = count > PROMPT_BATCH;
    if (is_long) TRY(music_progress(lm->job, "prompt", 0, count, err));
    for (size_t done = 0; done < count;) {
        engine_chunk chunk = {.sequence = sequence, .count = MIN(count - done, most)};
        chunk.tokens = is_shared ? tokens + done : NULL;
        chunk.outputs = states ? chunk.count : done + chunk.count == count;
        TRY(language_embed(lm, tokens + done, chunk.count, lm->rows, err));
        TRY(run(lm, &chunk, 1, err));
        if (states)
            memcpy(states + done * width, engine_logits(lm->engine, 0),
                   chunk.count * width * sizeof(float));
        done += chunk.count;
        if (is_long) TRY(music_progress(lm->job, "prompt", done, count, err));
    }
    return KEEL_OK;
}

keel_status language_feed(language_model *lm, size_t sequence, const token_id *tokens, size_t count,
                          float *states, keel_error *err) {
    return feed(lm, sequence, tokens, count, false, states, err);
}

keel_status language_prompt(language_model *lm, size_t sequence, const token_list *prompt,
                            keel_error *err) {
    size_t known = engine_reuse(lm->engine, sequence, prompt->ids, prompt->count - 1);
    return feed(lm, sequence, prompt->ids + known, prompt->count - known, true, NULL, err);
}

keel_status language_step(language_model *lm, const language_input *inputs, size_t count,
                          keel_error *err) {
    size_t width = lm->info.width;
    engine_chunk chunks[MAX_LANGUAGE_SEQUENCES];
    for (size_t i = 0; i < count; i++) {
        chunks[i] = (engine_chunk){.sequence = inputs[i].sequence, .count = 1, .outputs = 1};
        if (inputs[i].embedding)
            memcpy(lm->rows + i * width, inputs[i].embedding, width * sizeof(float));
        else
            TRY(language_embed(lm, &inputs[i].token, 1, lm->rows + i * width, err));
    }
    return run(lm, chunks, count, err);
}

const float *language_states(const language_model *lm) {
    return lm->states;
}

keel_status language_logits(language_model *lm, size_t head, size_t sequences, float **logits,
                            keel_error *err) {
    const head_network *h = &lm->heads[head];
    symbol_sizes sizes = {0};
    sizes.of[h->rows] = sequences;
    TRY(runner_begin(h->run, sizes, err));
    TRY(runner_write(h->run, h->states, lm->states, err));
    TRY(runner_run(h->run, err));
    *logits = lm->logits;
    return runner_read(h->run, h->logits, 0, sequences, lm->logits, err);
}

void language_clear(language_model *lm, size_t sequence) {
    engine_clear(lm->engine, sequence);
}

void language_clear_all(language_model *lm) {
    for (size_t i = 0; i < lm->options.sequences; i++) language_clear(lm, i);
}
