/* Writes a model's logits, for comparison with other programs'.
 *
 *     logits MODEL IDS OUT [NAME=VALUE]...
 *
 * IDS holds 32-bit token ids, and OUT gets a row of floats for each of the last `wanted`. The last
 * `singly` tokens run one at a time, as in generation. With `window=N`, each N ids are a sequence
 * of their own, and with `together=1` those share their steps, in uneven chunks. With `draft=N`,
 * OUT gets the logits of N tokens that the MTP block, or the one in the file `mtp`, drafts after
 * all the ids. The other names are device, helper (the keel program, which a GPU needs), threads,
 * context, batch, keys, values, free (bytes), and expert_cache (bytes), which leaves all experts to
 * the CPU.
 */
#include <stdio.h>
#include <stdlib.h>

#include "device/devices.h"
#include "os/file.h"
#include "runtime/draft_source.h"
#include "runtime/engine.h"

enum { MOST_TOGETHER = 4 };

typedef struct {
    char **settings;
    file_map ids;
    gguf_file *file;
    model *m;
    draft_source draft;
    device_set devices;
    engine *e;
    FILE *out;
} job;

static const char *setting(const job *j, const char *name, const char *fallback) {
    size_t size = strlen(name);
    for (char **each = j->settings; *each; each++)
        if (strncmp(*each, name, size) == 0 && (*each)[size] == '=') return *each + size + 1;
    return fallback;
}

static size_t number(const job *j, const char *name, size_t fallback) {
    const char *text = setting(j, name, NULL);
    return text ? strtoull(text, NULL, 10) : fallback;
}

static void print_log(void *user, log_level level, const char *line) {
    (void)user, (void)level;
    fprintf(stderr, "%s\n", line);
}

static bool write_row(void *user, size_t index, const float *logits) {
    (void)index;
    const job *j = user;
    size_t count = engine_describe(j->e)->vocab_size;
    return fwrite(logits, sizeof *logits, count, j->out) == count;
}

static keel_status load(job *j, const char *path, keel_error *err) {
    TRY(gguf_open(path, &j->file, err));
    TRY(model_open(j->file, &j->m, err));
    if (setting(j, "mtp", NULL))
        TRY(draft_source_open(j->m, setting(j, "mtp", NULL), &j->draft, err));
    device_request request = {.names = setting(j, "device", "cpu"),
                              .threads = (int)number(j, "threads", 0),
                              .helper = setting(j, "helper", NULL)};
    TRY(devices_open(&request, &j->devices, err));
    j->devices.cpu->info.free_bytes = number(j, "free", j->devices.cpu->info.free_bytes);
    engine_options options = engine_defaults();
    options.many_logits = true;
    if (number(j, "together", 0)) options.sequences = MOST_TOGETHER;
    if (number(j, "draft", 0))
        options.draft = (draft_options){DRAFT_MTP, .most = number(j, "draft", 0)};
    options.context = number(j, "context", 0);
    options.batch = number(j, "batch", options.batch);
    if (setting(j, "expert_cache", NULL)) options.offload.cpu_experts = LAYERS_ALL;
    options.expert_cache = number(j, "expert_cache", 0);
    TRY(kv_type_named(setting(j, "keys", "f16"), &options.key_type, err));
    TRY(kv_type_named(setting(j, "values", "f16"), &options.value_type, err));
    return engine_create(j->m, &j->devices, &options, &j->e, err);
}

static keel_status run_sequence(job *j, const token_id *ids, size_t count, keel_error *err) {
    size_t singly = number(j, "singly", 0), wanted = number(j, "wanted", count);
    engine_clear(j->e, 0);
    engine_chunk prompt = {0, ids, count - singly, wanted - singly};
    TRY(engine_feed(j->e, &prompt, write_row, j, err));
    for (size_t i = prompt.count; i < count; i++)
        TRY(engine_feed(j->e, &(engine_chunk){0, ids + i, 1, 1}, write_row, j, err));
    return KEEL_OK;
}

static keel_status run_together(job *j, const token_id *ids, size_t sequences, size_t length,
                                keel_error *err) {
    size_t row_bytes = engine_describe(j->e)->vocab_size * sizeof(float);
    for (size_t step = 0;; step++) {
        engine_chunk chunks[MOST_TOGETHER];
        size_t count = 0, row = 0;
        for (size_t i = 0; i < MIN(sequences, MOST_TOGETHER); i++) {
            size_t done = engine_length(j->e, i),
                   size = MIN((i * 7 + step * 3) % 13, length - done);
            if (done < length)
                chunks[count++] =
                    (engine_chunk){i, ids + i * length + done, MAX(size, 1), MAX(size, 1)};
        }
        if (!count) return KEEL_OK;
        TRY(engine_step(j->e, chunks, count, err));
        for (const engine_chunk *chunk = chunks; chunk < chunks + count; chunk++) {
            fseek(j->out, (long)((size_t)(chunk->tokens - ids) * row_bytes), SEEK_SET);
            for (size_t i = 0; i < chunk->count; i++) write_row(j, 0, engine_logits(j->e, row++));
        }
    }
}

/* The engine keeps only the logits of a draft's last token. */
static keel_status run_drafts(job *j, const token_id *ids, size_t count, keel_error *err) {
    token_id tokens[1024];
    if (count + MAX_DRAFT > COUNT_OF(tokens) || !engine_drafts(j->e)->kinds)
        return FAIL(err, KEEL_ERROR_ARGUMENT, "", "too many ids, or no MTP block");
    memcpy(tokens, ids, count * sizeof *ids);
    TRY(engine_feed(j->e, &(engine_chunk){0, ids, count - 1, 1}, NULL, NULL, err));
    for (size_t most = 1; most <= number(j, "draft", 0); most++) {
        TRY(engine_guess(j->e, &(guess){0, tokens, count, most, 0}, 1, &(double){0}, err));
        write_row(j, 0, engine_logits(j->e, 0));
    }
    return KEEL_OK;
}

static keel_status run(job *j, char **paths, keel_error *err) {
    TRY(load(j, paths[0], err));
    TRY(file_map_open(paths[1], &j->ids, err));
    j->out = fopen(paths[2], "wb");
    if (!j->out) return FAIL_FILE(err, "write", paths[2]);
    const token_id *ids = (const token_id *)j->ids.data;
    size_t count = j->ids.size / sizeof *ids, window = number(j, "window", count);
    if (number(j, "draft", 0))
        TRY(run_drafts(j, ids, count, err));
    else if (number(j, "together", 0))
        TRY(run_together(j, ids, count / window, window, err));
    else
        for (size_t start = 0; start < count; start += window)
            TRY(run_sequence(j, ids + start, MIN(window, count - start), err));
    return fflush(j->out) == 0 ? KEEL_OK : FAIL_FILE(err, "write", paths[2]);
}

int main(int argc, char **argv) {
    if (argc < 4) return 2;
    log_set_handler(print_log, NULL);
    job j = {.settings = argv + 4};
    keel_error err;
    keel_status status = run(&j, argv + 1, &err);
    if (status != KEEL_OK) fprintf(stderr, "%s\n%s\n", err.cause, err.remedy);
    if (j.out) fclose(j.out);
    engine_free(j.e);
    devices_close(&j.devices);
    model_close(j.m);
    draft_source_close(&j.draft);
    gguf_close(j.file);
    file_map_close(&j.ids);
    return status != KEEL_OK;
}
