#include "cli/served_music.h"

#include "cli/parse.h"
#include "os/resources.h"

/* These hold the loader's lock. */

static void promise(music_loader *m, uint64_t bytes) {
    m->text_models->promised += bytes - m->promised;
    m->promised = bytes;
}

static void drop_weights(music_loader *m) {
    if (m->shelf) log_line(LOG_INFO, "unloaded the music model");
    music_shelf_free(m->shelf);
    m->shelf = NULL;
    devices_close(&m->loaded.devices);
    promise(m, 0);
}

static keel_status prepare(music_loader *m, keel_error *err) {
    model_loader *loader = m->text_models;
    const device_set *devices = &m->loaded.devices;
    /* A GPU's free memory is read only when it is opened. */
    if (devices->gpu_count && m->changes_seen != loader->changes) drop_weights(m);
    if (!m->shelf) {
        drop_weights(m);
        TRY(load_device(&m->options->model, &m->loaded, err));
        log_devices(devices);
        TRY(music_shelf_create(&m->shelf, err));
        m->changes_seen = loader->changes;
    }
    uint64_t held = music_shelf_bytes(m->shelf), left = loader_memory_left(loader) + m->promised;
    devices->cpu->info.free_bytes = MIN(left, usable_memory() + held);
    /* While anything is promised, the loader remembers what was free before. */
    promise(m, MAX(held, 1));
    return KEEL_OK;
}

/* The server's calls */

static keel_status begin_job(void *self, const device_set **devices, music_shelf **shelf,
                             keel_error *err) {
    music_loader *m = self;
    monitor_enter(m->text_models->lock);
    keel_status status = prepare(m, err);
    monitor_leave(m->text_models->lock);
    *devices = &m->loaded.devices;
    *shelf = m->shelf;
    return status;
}

static void count_memory(void *self) {
    music_loader *m = self;
    monitor_enter(m->text_models->lock);
    if (m->shelf) promise(m, MAX(music_shelf_bytes(m->shelf), 1));
    monitor_leave(m->text_models->lock);
}

static void unload_music(void *self) {
    music_loader *m = self;
    monitor_enter(m->text_models->lock);
    drop_weights(m);
    monitor_leave(m->text_models->lock);
}

bool serves_music(const cli_options *options) {
    return options->music.folder || options->serve.music_repository;
}

static keel_status download_set(music_loader *m, music_order *order, keel_error *err) {
    if (order->folder)
        return FAIL_USAGE(err, "give only one", "both --music and --music-hf name the music model");
    model_flags named = m->options->model;
    named.repository = m->options->serve.music_repository;
    named.file = NULL;
    const hub_set *set;
    music_sets_for(NULL, MUSIC_SONG, false, &m->sets);
    TRY(download_model(&named, m->sets.all, &m->downloaded, &set, err));
    order->folder = m->downloaded.data;
    order->chosen_files = set->files;
    return KEEL_OK;
}

keel_status offer_music(music_loader *m, model_loader *text_models, const cli_options *options,
                        studio_options *offer, keel_error *err) {
    const serve_flags *flags = &options->serve;
    if (!serves_music(options) && (flags->takes || options->music.adapters))
        return FAIL_USAGE(err, "give --music DIR too", "%s is only for music",
                          flags->takes ? "--takes" : "--adapters");
    if (!serves_music(options)) return KEEL_OK;
    if (!flags->takes && !home_folder())
        return FAIL_USAGE(err, "give --takes DIR", "there is no home folder to keep the takes in");
    *m = (music_loader){.options = options, .text_models = text_models};
    if (!flags->takes) m->takes = format_path("%s/Music/keel", home_folder());
    /* The other rules of placement name a text model's layers. */
    offload_options asked = engine_options_from(&options->model).offload;
    *offer = (studio_options){
        .order = {.folder = options->music.folder,
                  .adapters = options->music.adapters,
                  .offload = {.layers = asked.layers, .require_gpu = asked.require_gpu}},
        .takes = flags->takes ? flags->takes : m->takes.text,
        .queue = {.source = {.begin = begin_job,
                             .count = count_memory,
                             .unload = unload_music,
                             .user = m},
                  .most_waiting = (size_t)flags->queue,
                  .idle_seconds = (double)flags->sleep_idle_seconds}};
    return flags->music_repository ? download_set(m, &offer->order, err) : KEEL_OK;
}

void music_loader_close(music_loader *m) {
    strbuf_free(&m->downloaded);
}
