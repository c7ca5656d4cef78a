#include <stdlib.h>

#include "cli/commands.h"
#include "cli/input.h"
#include "cli/served_music.h"
#include "os/clock.h"
#include "os/terminal.h"
#include "server/server.h"

static const double DRAIN_SECONDS = 60, POLL_SECONDS = 0.02;

typedef struct {
    const cli_options *options;
    strbuf keys;
    model_loader loader;
    music_loader music;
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

static bool is_only_for_music(const serve_state *s) {
    const serve_flags *flags = &s->options->serve;
    return serves_music(s->options) && !s->loader.models.only_name && !flags->models_dir &&
           !flags->models_preset;
}

static keel_status start_listening(serve_state *s, keel_error *err) {
    const serve_flags *flags = &s->options->serve;
    registry_options offer = {.source = loader_source(&s->loader),
                              .only_model = s->loader.models.only_name,
                              .most_loaded = (size_t)flags->models_max,
                              .most_waiting = sequences_of(flags) + (size_t)flags->queue,
                              .idle_seconds = (double)flags->sleep_idle_seconds,
                              .autoload = flags->models_autoload};
    server_options options = {.host = flags->host,
                              .port = (uint16_t)flags->port,
                              .access = {.origins = flags->origins, .hosts = flags->hosts},
                              .idle_seconds = (unsigned)flags->timeout,
                              .has_page = flags->page,
                              .opens_on_studio = is_only_for_music(s),
                              .offer = offer};
    TRY(offer_music(&s->music, &s->loader, s->options, &options.music, err));
    TRY(read_keys(s, &options.access.keys, err));
    s->loader.keys = options.access.keys;
    TRY(server_start(&options, &s->server, err));
    log_line(LOG_INFO, "listening on %s", server_url(s->server));
    return KEEL_OK;
}

static void open_server(const serve_state *s) {
    interrupts_hold();
    server_open(s->server);
    if (serves_music(s->options) && s->options->serve.page)
        log_line(LOG_INFO, "the music studio is at %s/studio", server_url(s->server));
}

static keel_status serve_one(const serve_state *s, const char *name, keel_error *err) {
    TRY(registry_load(server_models(s->server), name, err));
    engine_limits limits = registry_state(server_models(s->server), name).limits;
    open_server(s);
    if (!limits.sequences)
        log_line(LOG_INFO, "ready on %s: inputs of up to %zu tokens", server_url(s->server),
                 limits.context);
    else
        log_line(LOG_INFO, "ready on %s: %zu at once, in a context of %zu tokens that they share",
                 server_url(s->server), limits.sequences, limits.context);
    return KEEL_OK;
}

static keel_status serve_several(const serve_state *s, keel_error *err) {
    const catalog *models = &s->loader.models;
    stored_list list = {0};
    keel_status status = catalog_list(models, &list, err);
    /* The registry logs a failure, and the other models go on. */
    for (size_t i = 0; status == KEEL_OK && i < list.count && !interrupt_pending(); i++)
        if (catalog_loads_on_startup(models, &list, &list.models[i]))
            registry_load(server_models(s->server), list.models[i].name, err);
    size_t count = list.count;
    stored_list_free(&list);
    TRY(status);
    if (!count && !is_only_for_music(s))
        log_line(LOG_WARNING,
                 "there is no model to offer yet; get one with `keel pull OWNER/REPO`, "
                 "or name a folder of GGUF files with --models-dir");
    open_server(s);
    log_line(LOG_INFO, "ready on %s, with %s%zu model%s", server_url(s->server),
             serves_music(s->options) ? "music and " : "", count, count == 1 ? "" : "s");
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
    if (!(s->loader.lock = monitor_create())) return FAIL_MEMORY(err, "the server");
    TRY(catalog_open(&s->loader.models, s->options, err));
    TRY(start_listening(s, err));
    const char *name = s->loader.models.only_name;
    TRY(name ? serve_one(s, name, err) : serve_several(s, err));
    while (!interrupt_pending()) registry_tend(server_models(s->server), 1);
    drain(s->server);
    return KEEL_OK;
}

keel_status serve_main(const cli_options *options, keel_error *err) {
    serve_state s = {.options = options};
    keel_status status = serve(&s, err);
    server_stop(s.server);
    catalog_close(&s.loader.models);
    music_loader_close(&s.music);
    monitor_free(s.loader.lock);
    strbuf_free(&s.keys);
    return status;
}
