#include "music/music.h"

#include <inttypes.h>

#include "base/alloc.h"
#include "music/folder.h"
#include "music/shelf.h"
#include "music/takes.h"
#include "os/clock.h"
#include "text/json_values.h"

/* One seed is enough to repeat a song, so the language model's follows the other. */
static keel_status read_seeds(music_job *job, keel_error *err) {
    int64_t seed = field_integer(&job->request, "seed", -1, INT64_MAX, -1);
    int64_t lm_seed = field_integer(&job->request, "lm_seed", -1, INT64_MAX, -1);
    job->first_seed = seed < 0 ? fresh_bits() % UINT32_MAX : (uint64_t)seed;
    job->first_lm_seed = lm_seed < 0 ? job->first_seed : (uint64_t)lm_seed;
    return fields_check(&job->request, err);
}

static keel_status check_order(music_job *job, keel_error *err) {
    const music_order *order = job->order;
    const music_system *system = job->system;
    bool asked = field_flag(&job->request, NO_LM_FIELD, false);
    job->no_lm = order->goal == MUSIC_SONG && (order->no_lm || asked);
    if (job->no_lm && !system->lm_is_optional)
        return FAIL(err, KEEL_ERROR_ARGUMENT,
                    order->no_lm ? "leave out --no-lm" : "leave out the field '" NO_LM_FIELD "'",
                    "%s cannot make a song without its language model", system->name);
    bool needs_source = order->goal != MUSIC_SONG && order->goal != MUSIC_CODES;
    if (!system->takes_sound &&
        (needs_source || has_sound(&order->source) || has_sound(&order->reference)))
        return FAIL(err, KEEL_ERROR_ARGUMENT, "use ACE-Step 1.5 for that",
                    "%s takes no recording and no latents", system->name);
    if (needs_source && !has_sound(&order->source))
        return FAIL(err, KEEL_ERROR_ARGUMENT, "give one with --src-audio", "no recording is given");
    return KEEL_OK;
}

static void log_seeds(const music_job *job) {
    const char *name = job->system->name;
    if (job->first_lm_seed == job->first_seed)
        log_line(LOG_INFO, "%s, seed %" PRIu64, name, job->first_seed);
    else
        log_line(LOG_INFO, "%s, seed %" PRIu64 ", lm_seed %" PRIu64, name, job->first_seed,
                 job->first_lm_seed);
}

static keel_status prepare(music_job *job, keel_error *err) {
    fields *f = &job->request;
    TRY(folder_open(job, err));
    json_t *request = json_copy(job->order->request);
    if (job->order->steps)
        request = with_field(request, job->system->steps_field,
                             json_integer((json_int_t)job->order->steps));
    if (!request) return FAIL_MEMORY(err, "the request");
    TRY(fields_take(f, request, NULL, err));
    field_value(f, AUDIO_FILE_FIELD);
    if (json_number_value(field_value(f, VERSION_FIELD)) > REQUEST_VERSION)
        return FAIL(err, KEEL_ERROR_ARGUMENT, "upgrade keel",
                    "a later version of keel saved this request");
    TRY(read_seeds(job, err));
    TRY(check_order(job, err));
    TRY(job->system->open(job, err));
    TRY(fields_check(f, err));
    const char *name;
    json_t *value;
    json_object_foreach(f->unread, name, value) {
        log_line(LOG_WARNING, "%s has no field '%.100s', so it is ignored", job->system->name,
                 name);
    }
    log_seeds(job);
    return KEEL_OK;
}

keel_status music_open(const music_order *order, music_job **job, keel_error *err) {
    music_job *made = NEW(music_job);
    if (!made) return FAIL_MEMORY(err, "the request");
    made->order = order;
    log_mute(order->quiet);
    keel_status status = prepare(made, err);
    log_mute(false);
    if (status == KEEL_OK)
        *job = made;
    else
        music_close(made);
    return status;
}

void music_close(music_job *job) {
    if (!job) return;
    if (job->song) job->system->close(job->song);
    for (size_t i = 0; i < MAX_PARTS; i++) gguf_close(job->files[i]);
    takes_free(job);
    folder_close(job->folder);
    fields_close(&job->request);
    mem_free(job);
}

keel_status music_compose(music_job *job, const device_set *devices, keel_error *err) {
    job->devices = devices;
    shelf_begin_job(job);
    TRY(job->system->plan(job, err));
    keel_status status = job->system->compose(job, err);
    shelf_end_job(job, status);
    return status;
}

keel_status music_save(music_job *job, keel_error *err) {
    for (size_t i = 0; i < MAX_PARTS; i++)
        if (job->files[i]) TRY(gguf_check_unchanged(job->files[i], err));
    for (size_t i = 0; i < job->take_count; i++) TRY(take_save(job->order, &job->takes[i], err));
    return KEEL_OK;
}

keel_status music_list(const music_order *order, json_t **list, keel_error *err) {
    music_job job = {.order = order};
    keel_status status = folder_open(&job, err);
    if (status == KEEL_OK) status = folder_list(&job, list, err);
    folder_close(job.folder);
    return status;
}
