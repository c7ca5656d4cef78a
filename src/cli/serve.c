#include <stdlib.h>

#include "cli/console.h"
#include "cli/conversation.h"
#include "cli/input.h"
#include "cli/parse.h"
#include "cli/sampling.h"
#include "cli/structure.h"
#include "cli/totals.h"
#include "os/clock.h"
#include "os/terminal.h"
#include "server/server.h"

static const double DRAIN_SECONDS = 60, POLL_SECONDS = 0.02;
enum { AUTO_SEQUENCES = 8 };

typedef struct {
    const cli_options *options;
    strbuf keys, name, devices;
    json_t *defaults, *stops;
    conversation talk; /* for its template and variables */
    answer_structure structure;
    loaded_model loaded;
    server *server;
} serve_state;

/* A # inside a word is part of the key: cutting there would let a shorter key in. */
static slice without_comment(slice line) {
    for (size_t at = 0; at < line.size; at++)
        if (line.data[at] == '#' && (at == 0 || strchr(" \t", line.data[at - 1])))
            return (slice){line.data, at};
    return line;
}

static void add_key(strbuf *keys, slice key) {
    strbuf_append(keys, key.data, key.size);
    strbuf_putc(keys, '\n');
}

static keel_status read_key_file(const char *path, strbuf *keys, keel_error *err) {
    strbuf text = {0};
    keel_status status = read_text_file(path, TEXT_FOR_READING, &text, err);
    for (slice rest = strbuf_slice(&text), line;
         status == KEEL_OK && take_part(&rest, '\n', &line);)
        add_key(keys, without_comment(line));
    strbuf_free(&text);
    return status;
}

/* Gives one key on each line, or NULL if none is asked for. */
static keel_status read_keys(serve_state *s, const char **keys, keel_error *err) {
    const serve_flags *flags = &s->options->serve;
    const char *typed = flags->keys ? flags->keys : getenv("LLAMA_API_KEY");
    if (flags->key_file) TRY(read_key_file(flags->key_file, &s->keys, err));
    for (slice rest = slice_of(typed ? typed : ""), key; take_part(&rest, ',', &key);)
        add_key(&s->keys, key);
    *keys = typed || flags->key_file ? strbuf_string(&s->keys) : NULL;
    return s->keys.failed ? FAIL_MEMORY(err, "the API keys") : KEEL_OK;
}

static keel_status start_listening(serve_state *s, keel_error *err) {
    const serve_flags *flags = &s->options->serve;
    server_options options = {.host = flags->host,
                              .port = (uint16_t)flags->port,
                              .access = {.origins = flags->origins, .hosts = flags->hosts},
                              .idle_seconds = (unsigned)flags->timeout,
                              .has_page = flags->page};
    TRY(read_keys(s, &options.access.keys, err));
    TRY(server_start(&options, &s->server, err));
    log_line(LOG_INFO, "listening on %s", server_url(s->server));
    return KEEL_OK;
}

static keel_status make_defaults(serve_state *s, keel_error *err) {
    sampling_flags chosen;
    TRY(choose_sampling(s->options, s->loaded.file, &chosen, err));
    const sampling_flags *flags = &chosen;
    const serve_flags *serving = &s->options->serve;
    s->defaults = json_pack(
        "{sI sI sf sI sf sf sI sf sf sf sb sb ss}", "n_predict", (json_int_t)flags->max_tokens,
        "seed", (json_int_t)flags->seed, "temperature", flags->temperature, "top_k",
        (json_int_t)flags->top_k, "top_p", flags->top_p, "min_p", flags->min_p, "repeat_last_n",
        (json_int_t)MIN(flags->repeat_last_n, MAX_CONTEXT), "repeat_penalty", flags->repeat_penalty,
        "presence_penalty", flags->presence_penalty, "frequency_penalty", flags->frequency_penalty,
        "ignore_eos", flags->ignore_eos, "cache_prompt", serving->cache_prompt, "reasoning_format",
        serving->inline_reasoning ? "none" : "auto");
    if (json_array_size(s->stops))
        s->defaults = with_field(s->defaults, "stop", json_incref(s->stops));
    const answer_structure *form = &s->structure;
    if (form->schema)
        s->defaults = with_field(s->defaults, "json_schema", json_incref(form->schema));
    else if (form->source.size)
        s->defaults = with_field(s->defaults, "grammar", json_text(strbuf_slice(&form->source)));
    return s->defaults ? KEEL_OK : FAIL_MEMORY(err, "the settings");
}

static keel_status describe_model(serve_state *s, keel_error *err) {
    const char *alias = s->options->serve.alias, *repository = s->options->model.repository;
    const char *path = gguf_path(s->loaded.file), *slash = strrchr(path, '/');
    strbuf_puts(&s->name, alias ? alias : repository ? repository : slash ? slash + 1 : path);
    const device_set *devices = &s->loaded.devices;
    const offload *share = engine_offload(s->loaded.engine);
    for (size_t i = 0; i < devices->gpu_count; i++)
        if (share->layers[i])
            strbuf_printf(&s->devices, "%s%s: %s", s->devices.size ? "; " : "",
                          devices->gpus[i]->info.name, devices->gpus[i]->info.description);
    if (share->cpu_experts || s->options->model.cpu_kv || s->options->model.overrides.count ||
        offload_layers(share) < offloadable_layers(model_describe(s->loaded.model)))
        strbuf_printf(&s->devices, "%s%s: %s", s->devices.size ? "; " : "", devices->cpu->info.name,
                      devices->cpu->info.description);
    return s->name.failed || s->devices.failed ? FAIL_MEMORY(err, "the model's name") : KEEL_OK;
}

static keel_status start_serving(serve_state *s, keel_error *err) {
    const cli_options *options = s->options;
    const serve_flags *flags = &options->serve;
    loaded_model *loaded = &s->loaded;
    TRY(load_model(options, loaded, err));
    TRY(make_defaults(s, err));
    TRY(conversation_load_template(&s->talk, options, loaded, err));
    TRY(structure_check(&s->structure, &options->structure, loaded->vocab, err));
    engine_options wanted = engine_options_from(&options->model);
    wanted.sequences = flags->sequences > 0 ? (size_t)flags->sequences : AUTO_SEQUENCES;
    TRY(load_engine(&options->model, wanted, loaded, err));
    TRY(describe_model(s, err));
    tensor_totals totals = total_tensors(loaded->file);
    served_model served = {.name = strbuf_string(&s->name),
                           .devices = strbuf_string(&s->devices),
                           .file = loaded->file,
                           .weights = totals.weights,
                           .weight_bytes = totals.bytes,
                           .model = loaded->model,
                           .vocab = loaded->vocab,
                           .engine = loaded->engine,
                           .chat = s->talk.format,
                           .chat_source = chat_template_source(s->talk.format),
                           .defaults = s->defaults,
                           .variables = s->talk.variables,
                           .queue_limit = (size_t)flags->queue,
                           .show_control = options->sampling.show_special,
                           .prefill = flags->prefill,
                           .suffix_first = flags->suffix_first};
    interrupts_hold();
    TRY(server_serve(s->server, &served, err));
    log_line(LOG_INFO, "ready on %s: %zu at once, in a context of %zu tokens that they share",
             server_url(s->server), wanted.sequences, engine_describe(loaded->engine)->context);
    return KEEL_OK;
}

static void drain(server *s) {
    interrupts_forget();
    server_drain(s);
    size_t open = server_open_requests(s);
    if (open)
        log_line(LOG_INFO, "finishing %zu request%s; a second signal stops at once", open,
                 open == 1 ? "" : "s");
    double deadline = clock_seconds() + DRAIN_SECONDS;
    while (server_open_requests(s) && !interrupt_pending() && clock_seconds() < deadline)
        clock_sleep(POLL_SECONDS);
    interrupts_forget();
    interrupts_release();
}

static keel_status serve(serve_state *s, keel_error *err) {
    TRY(conversation_open(&s->talk, s->options, err));
    TRY(structure_read(&s->structure, &s->options->structure, err));
    TRY(read_stop_flags(s->options, &(completion_request){0}, &s->stops, err));
    TRY(start_listening(s, err));
    TRY(start_serving(s, err));
    while (!interrupt_pending()) clock_sleep(1);
    drain(s->server);
    return KEEL_OK;
}

keel_status serve_main(const cli_options *options, keel_error *err) {
    TRY(check_model_flags(options, err));
    serve_state s = {.options = options};
    keel_status status = serve(&s, err);
    server_stop(s.server);
    conversation_close(&s.talk);
    structure_close(&s.structure);
    unload(&s.loaded);
    json_decref(s.defaults);
    json_decref(s.stops);
    strbuf_free(&s.keys);
    strbuf_free(&s.name);
    strbuf_free(&s.devices);
    return status;
}
