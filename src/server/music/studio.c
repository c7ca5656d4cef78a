#include "server/music/studio.h"

#include "base/alloc.h"
#include "text/json_values.h"

static keel_status prepare(studio *s, const studio_options *options, registry *text_models,
                           keel_error *err) {
    json_t *list;
    TRY(music_list(&options->order, &list, err));
    const char *system = json_string_value(json_object_get(list, "system"));
    s->setting.has_one_route = slice_starts_with(slice_of(system), slice_of("MiniMax"));
    log_line(LOG_INFO, "music with %s; the takes are kept in %s", system, options->takes);
    json_decref(list);
    if (!s->checking || !s->converting || !s->editing) return FAIL_MEMORY(err, "the server");
    TRY(workspace_open(&s->space, options->takes, err));
    return jobs_start(options->queue, &s->setting, text_models, &s->jobs, err);
}

keel_status studio_open(const studio_options *options, const char *keys, registry *text_models,
                        studio **opened, keel_error *err) {
    studio *s = NEW(studio);
    if (!s) return FAIL_MEMORY(err, "the server");
    *s = (studio){.keys = keys,
                  .setting = {.order = options->order},
                  .checking = monitor_create(),
                  .converting = monitor_create(),
                  .editing = monitor_create()};
    keel_status status = prepare(s, options, text_models, err);
    if (status == KEEL_OK)
        *opened = s;
    else
        studio_close(s);
    return status;
}

void studio_close(studio *s) {
    if (!s) return;
    jobs_stop(s->jobs);
    workspace_close(&s->space);
    monitor_free(s->checking);
    monitor_free(s->converting);
    monitor_free(s->editing);
    mem_free(s);
}

static json_t *acestep_defaults(void) {
    const char *preset = "{si sf sf}";
    json_t *request = json_pack(
        "{ss ss si si ss ss ss sf sf sf si ss sb si sf sf ss ss sf sf sf sf sf}", "caption", "",
        "lyrics", "", "bpm", 0, "duration", 0, "keyscale", "", "timesignature", "",
        "vocal_language", "", "lm_temperature", 0.85, "lm_cfg_scale", 2.0, "lm_top_p", 0.9,
        "lm_top_k", 0, "lm_mode", "generate", "use_cot_caption", true, "inference_steps", 0,
        "guidance_scale", 0.0, "shift", 0.0, "solver", "euler", "task_type", "text2music",
        "audio_cover_strength", 1.0, "cover_noise_strength", 0.0, "repainting_start", 0.0,
        "repainting_end", -1.0, "adapter_scale", 1.0);
    return json_pack("{so s{so so}}", "default", request, "presets", "turbo",
                     json_pack(preset, "inference_steps", 8, "guidance_scale", 1.0, "shift", 3.0),
                     "sft",
                     json_pack(preset, "inference_steps", 50, "guidance_scale", 1.0, "shift", 1.0));
}

static json_t *minimax_defaults(void) {
    return json_pack("{s{ss ss si si sf si sf}}", "default", "caption", "", "lyrics", "",
                     "duration", 60, "steps", 30, "lm_cfg", 1.5, "lm_top_k", 50, "dit_cfg", 1.7);
}

keel_status studio_props(const studio *s, json_t **props, keel_error *err) {
    json_t *list;
    TRY(music_list(&s->setting.order, &list, err));
    json_t *own = s->setting.has_one_route ? minimax_defaults() : acestep_defaults();
    json_t *request =
        with_fields(json_incref(json_object_get(own, "default")),
                    json_pack("{si si si si ss si si}", "seed", -1, "lm_seed", -1, "lm_batch_size",
                              1, "synth_batch_size", 1, "output_format", "mp3", "mp3_bitrate", 128,
                              "peak_clip", 10));
    *props = with_fields(
        with_fields(list, with_field(own, "default", request)),
        json_pack("{ss s{si}}", "version", keel_version(), "cli", "max_batch", MAX_SONGS));
    return KEEL_OK;
}
