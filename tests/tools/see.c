/* Runs conversations that have pictures, and writes the logits that follow each.
 *
 *     see MODEL CONVERSATIONS OUT [NAME=VALUE]...
 *
 * CONVERSATIONS is a JSON array of arrays of messages. They run one after another, or with
 * together=1 all at once. For each it prints a JSON line: the prompt's ids, the tokens that came
 * from the cache, and whether any tile was encoded. The other names are projector, device, helper,
 * batch, least and most (tokens of a picture). The KV cache is F32.
 */
#include <stdio.h>
#include <stdlib.h>

#include "base/json_parse.h"
#include "device/devices.h"
#include "generate/completion.h"
#include "os/file.h"

enum { MOST = 8 };

typedef struct {
    completion_request request;
    completion_plan plan;
    completion answer;
    request_id id;
    float *logits;
    size_t cached;
} question;

typedef struct {
    char **settings;
    strbuf text;
    json_t *conversations;
    gguf_file *file;
    model *m;
    tokenizer *vocab;
    chat_template *chat;
    generator generator;
    device_set devices;
    engine *e;
    batcher *b;
    question questions[MOST];
} job;

static const char *setting(const job *j, const char *name, const char *fallback) {
    size_t size = strlen(name);
    for (char **each = j->settings; *each; each++)
        if (strncmp(*each, name, size) == 0 && (*each)[size] == '=') return *each + size + 1;
    return fallback;
}

static size_t number(const job *j, const char *name, const char *fallback) {
    return strtoull(setting(j, name, fallback), NULL, 10);
}

static void print_log(void *user, log_level level, const char *line) {
    (void)user, (void)level;
    fprintf(stderr, "%s\n", line);
}

static keel_status load(job *j, const char *path, keel_error *err) {
    TRY(gguf_open(path, &j->file, err));
    TRY(model_open(j->file, &j->m, err));
    TRY(tokenizer_load(j->file, &j->vocab, err));
    TRY(chat_template_from_file(j->file, j->vocab, &j->chat, err));
    j->generator.vocab = j->vocab;
    vision_options sizes = {number(j, "least", "0"), number(j, "most", "0"), false};
    TRY(vision_open(j->m, setting(j, "projector", NULL), sizes, &j->generator.eyes, err));
    device_request request = {.names = setting(j, "device", "cpu"),
                              .helper = setting(j, "helper", NULL)};
    TRY(devices_open(&request, &j->devices, err));
    engine_options options = engine_defaults();
    options.context = 2048;
    options.sequences = MOST;
    options.batch = number(j, "batch", "512");
    options.key_type = options.value_type = TYPE_F32;
    if (j->generator.eyes) TRY(vision_load(j->generator.eyes, &j->devices, &options, err));
    TRY(engine_create(j->m, &j->devices, &options, &j->e, err));
    return batcher_create(j->e, &j->b, err);
}

static keel_status submit(job *j, question *q, const json_t *messages, keel_error *err) {
    q->request = (completion_request){.chat = {.template = j->chat, .messages = messages},
                                      .choices = 1,
                                      .handling = REPLY_VERBATIM,
                                      .sampling = sampler_defaults(),
                                      .max_tokens = 1};
    TRY(completion_plan_prompt(&q->plan, &j->generator, &q->request, err));
    TRY(completion_plan_form(&q->plan, err));
    generation_request work;
    TRY(completion_open(&q->answer, &q->plan, 0, j->e, &work, err));
    return batcher_submit(j->b, &work, &q->id, err);
}

static keel_status finish_all(job *j, keel_error *err) {
    size_t bytes = engine_describe(j->e)->vocab_size * sizeof(float);
    while (batcher_pending(j->b)) {
        const token_event *events;
        size_t count;
        TRY(batcher_step(j->b, &events, &count, err));
        for (const token_event *event = events; event < events + count; event++) {
            question *q = j->questions;
            while (q->id != event->request) q++;
            q->cached = event->cached_tokens;
            if (!q->logits) q->logits = malloc(bytes);
            if (!q->logits) return FAIL_MEMORY(err, "logits");
            memcpy(q->logits, event->logits, bytes);
        }
    }
    return KEEL_OK;
}

static void report(const question *q) {
    printf("{\"cached\": %zu, \"encoded\": %s, \"ids\": [", q->cached,
           q->plan.pictures.encoded ? "true" : "false");
    for (size_t i = 0; i < q->plan.rendered.count; i++)
        printf("%s%d", i ? ", " : "", q->plan.rendered.ids[i]);
    puts("]}");
}

static keel_status run(job *j, char **paths, keel_error *err) {
    TRY(load(j, paths[0], err));
    TRY(file_read(paths[1], GIB, &j->text, err));
    json_error_t fault;
    j->conversations = json_parse(strbuf_slice(&j->text), 0, &fault);
    size_t count = MIN(json_array_size(j->conversations), MOST);
    for (size_t i = 0; i < count; i++) {
        TRY(submit(j, &j->questions[i], json_array_get(j->conversations, i), err));
        if (!number(j, "together", "0") || i + 1 == count) TRY(finish_all(j, err));
    }
    slice rows[MOST];
    for (size_t i = 0; i < count; i++) {
        report(&j->questions[i]);
        rows[i] = (slice){(const char *)j->questions[i].logits,
                          engine_describe(j->e)->vocab_size * sizeof(float)};
    }
    return file_write(paths[2], rows, count, err);
}

int main(int argc, char **argv) {
    if (argc < 4) return 2;
    log_set_handler(print_log, NULL);
    job j = {.settings = argv + 4};
    keel_error err;
    keel_status status = run(&j, argv + 1, &err);
    if (status != KEEL_OK) fprintf(stderr, "%s\n%s\n", err.cause, err.remedy);
    batcher_free(j.b);
    for (question *q = j.questions; q < j.questions + MOST; q++) {
        completion_close(&q->answer);
        completion_plan_close(&q->plan);
        free(q->logits);
    }
    engine_free(j.e);
    vision_close(j.generator.eyes);
    generator_close(&j.generator);
    devices_close(&j.devices);
    chat_template_free(j.chat);
    tokenizer_free(j.vocab);
    model_close(j.m);
    gguf_close(j.file);
    json_decref(j.conversations);
    strbuf_free(&j.text);
    return status != KEEL_OK;
}
