/* MiniMax Music 3: its request, and the order of its stages. */
#include "music/minimax/minimax.h"

#include "base/alloc.h"
#include "music/minimax/prompt.h"
#include "music/minimax/song.h"

enum { MAX_SECONDS = 360, MAX_STEPS = 1000, MAX_GUIDANCE = 100 };

/* The model was never given empty lyrics. */
#define NO_WORDS "[instrumental]"

/* The fields that wait for the files. */
typedef struct {
    slice caption, lyrics;
    double seconds;
    size_t code_count;
} request;

/* Opening */

static request read_request(minimax_song *song, fields *f) {
    request r = {.caption = field_caption(f), .lyrics = field_text(f, "lyrics")};
    if (slice_is_blank(r.lyrics)) r.lyrics = slice_of(NO_WORDS);
    r.seconds = field_number(f, "duration", 0.04, MAX_SECONDS, 60);
    song->steps = (size_t)field_integer(f, "steps", 1, MAX_STEPS, 30);
    song->top_k = (size_t)field_integer(f, "lm_top_k", 1, SEMANTIC_CODES + 1, 50);
    song->language_guidance = (float)field_number(f, "lm_cfg", 0, MAX_GUIDANCE, 1.5);
    song->flow_guidance = (float)field_number(f, "dit_cfg", 0, MAX_GUIDANCE, 1.7);
    r.code_count = field_codes(f, "audio_codes", SEMANTIC_CODES - 1,
                               (size_t)(MAX_FRAMES + 1) * MAX_CODEBOOKS, &song->tracks->codes);
    song->replay = r.code_count > 0;
    return r;
}

static keel_status count_given_frames(minimax_song *song, size_t count, keel_error *err) {
    const depth_config *config = &song->config.depth;
    bool valid = count % config->codebooks == 0 && count >= 2 * config->codebooks;
    for (size_t i = 0; i < count; i++)
        valid &= i % config->codebooks == 0 || (size_t)song->tracks->codes[i] < config->codes;
    song->most_frames = count / config->codebooks - 1;
    if (valid) return KEEL_OK;
    error_set(err, KEEL_ERROR_ARGUMENT, "", "the field 'audio_codes' is not valid");
    error_remedy(err, "give two frames or more, each one code from 0 to %d and %zu from 0 to %zu",
                 SEMANTIC_CODES - 1, config->codebooks - 1, config->codes - 1);
    return KEEL_ERROR_ARGUMENT;
}

static keel_status count_frames(minimax_song *song, const request *r, keel_error *err) {
    if (song->replay) return count_given_frames(song, r->code_count, err);
    const condition_config *rates = &song->config.condition;
    /* 4.6 s is 115 frames, though the product falls just short. */
    double frames = r->seconds * (double)rates->input_rate / (double)rates->input_hop + 1e-6;
    song->most_frames = MAX(MIN((size_t)frames, MAX_FRAMES), 1);
    for (minimax_track *t = song->tracks; t < song->tracks + song->job->song_count; t++) {
        mem_free(t->codes);
        t->codes = NEW_ARRAY(int32_t, (song->most_frames + 1) * song->config.depth.codebooks);
        if (!t->codes) return FAIL_MEMORY(err, "the audio codes");
    }
    return KEEL_OK;
}

static keel_status make_prompt(minimax_song *song, const request *r, keel_error *err) {
    tokenizer *tok;
    TRY(minimax_vocabulary(song->job, &tok, err));
    keel_status status = minimax_prompt(tok, r->caption, r->lyrics, &song->prompt, err);
    tokenizer_free(tok);
    TRY(status);
    size_t needed = song->prompt.count + song->most_frames;
    size_t trained = language_describe(song->lm)->trained_context;
    if (needed > trained)
        log_line(LOG_WARNING,
                 "the prompt and the frames come to %zu tokens, and the model was trained for %zu; "
                 "past that, the song may be poor",
                 needed, trained);
    return KEEL_OK;
}

static size_t sequences_for(float guidance) {
    return guidance == 1 ? 1 : 2;
}

static keel_status open_composers(minimax_song *song, const request *r, keel_error *err) {
    gguf_file **files = song->job->files;
    json_t *json;
    TRY(minimax_language_config(song->job, &json, err));
    keel_status status = language_open(files[MINIMAX_LANGUAGE], json, &song->lm, err);
    json_decref(json);
    TRY(status);
    TRY(music_check_match(files[MINIMAX_DEPTH], "columns", song->config.depth.width,
                          language_describe(song->lm)->width, err));
    TRY(make_prompt(song, r, err));
    /* Guidance bears only on which codes are drawn. */
    return depth_create(&song->depth, files[MINIMAX_DEPTH], &song->config.depth,
                        song->replay ? 1 : sequences_for(song->language_guidance),
                        song->job->song_count, err);
}

static keel_status open_performers(minimax_song *song, keel_error *err) {
    gguf_file **files = song->job->files;
    const minimax_config *config = &song->config;
    size_t frames = MIN(song->most_frames, WINDOW_FRAMES);
    size_t latents = latents_of(&config->condition, frames);
    TRY(check_windows(song, err));
    TRY(condition_create(&song->condition, files[MINIMAX_CONDITION], config, frames, err));
    TRY(music_check_match(files[MINIMAX_CONDITION], "outputs", song->condition.output_width,
                          config->flow.condition_width, err));
    TRY(flow_create(&song->flow, files[MINIMAX_FLOW], &config->flow,
                    sequences_for(song->flow_guidance), takes_in_pass(song), latents, err));
    TRY(vocoder_create(files[MINIMAX_VOCODER], VOCODER_MINIMAX, latents, &song->vocoder, err));
    TRY(music_check_match(files[MINIMAX_VOCODER], "channels", song->vocoder.channels,
                          config->flow.channels, err));
    TRY(music_check_match(files[MINIMAX_VOCODER], "samples for a latent",
                          song->vocoder.frame_samples, config->condition.output_hop, err));
    TRY(music_check_match(files[MINIMAX_VOCODER], "samples a second", config->sample_rate,
                          config->condition.output_rate, err));
    return music_expect_audio(song->job, (uint32_t)config->sample_rate, sample_count(song), err);
}

static keel_status open_song(music_job *job, keel_error *err) {
    minimax_song *song = job->song = NEW(minimax_song);
    if (!song) return FAIL_MEMORY(err, "the song");
    song->job = job;
    request r = read_request(song, &job->request);
    TRY(music_add_takes(job, !song->replay, err));
    minimax_part first_unused = music_makes_audio(job) ? MINIMAX_PARTS : MINIMAX_FLOW;
    TRY(music_open_parts(job, (1u << first_unused) - 1, err));
    TRY(minimax_config_read(job, &song->config, err));
    TRY(count_frames(song, &r, err));
    TRY(open_composers(song, &r, err));
    return music_makes_audio(job) ? open_performers(song, err) : KEEL_OK;
}

static void free_mixed(minimax_song *song) {
    for (size_t i = 0; i < MAX_SONGS; i++) {
        mem_free(song->tracks[i].mixed);
        song->tracks[i].mixed = NULL;
    }
}

static void close_song(void *self) {
    minimax_song *song = self;
    language_close(song->lm);
    depth_free(&song->depth);
    condition_free(&song->condition);
    flow_free(&song->flow);
    vocoder_free(&song->vocoder);
    token_list_free(&song->prompt);
    for (size_t i = 0; i < MAX_SONGS; i++) mem_free(song->tracks[i].codes);
    free_mixed(song);
    mem_free(song->latents);
    mem_free(song);
}

/* The stages */

/* Of one song. */
static size_t mixed_floats(const minimax_song *song) {
    return music_makes_audio(song->job) ? song->most_frames * song->config.depth.width : 0;
}

/* The depth decoder runs seven times for a frame, so it has the first claim on a GPU. */
static keel_status plan_song(music_job *job, keel_error *err) {
    minimax_song *song = job->song;
    size_t mixed = job->song_count * mixed_floats(song);
    memory_room room = music_room(job, mixed * sizeof(float));
    TRY(runner_place(song->depth.run, &room, err));
    size_t sequences = job->song_count * song->depth.sequences;
    language_options options = {.sequences = sequences,
                                .context = sequences * (song->prompt.count + song->most_frames),
                                .heads = {song->replay ? (token_range){0} : semantic_head()},
                                .name = LANGUAGE_STAGE,
                                .room = &room};
    TRY(language_plan(song->lm, job, &options, err));
    if (!music_makes_audio(job)) return KEEL_OK;

    room = music_room(job, (mixed + latent_floats(song) + solver_floats(song)) * sizeof(float));
    TRY(runner_place(song->condition.run, &room, err));
    TRY(runner_place(song->flow.run, &room, err));
    music_report_plan(FLOW_STAGE, &room);

    room = music_room(job,
                      (latent_floats(song) + vocoder_host_floats(&song->vocoder)) * sizeof(float));
    TRY(runner_place(song->vocoder.run, &room, err));
    music_report_plan(VOCODER_STAGE, &room);
    return KEEL_OK;
}

static keel_status run_language_stage(minimax_song *song, keel_error *err) {
    const music_job *job = song->job;
    for (size_t i = 0; music_makes_audio(job) && i < job->song_count; i++) {
        song->tracks[i].mixed = NEW_ARRAY(float, mixed_floats(song));
        if (!song->tracks[i].mixed) return FAIL_MEMORY(err, "the hidden states");
    }
    TRY(music_load(job, song->depth.run, err));
    TRY(language_load(song->lm, err));
    TRY(make_frames(song, err));
    language_unload(song->lm);
    runner_unload(song->depth.run);
    for (size_t i = 0; i < job->song_count; i++)
        TRY(music_set_codes(job, i, "audio_codes", song->tracks[i].codes,
                            (song->tracks[i].frames + 1) * song->config.depth.codebooks, err));
    return KEEL_OK;
}

static keel_status compose_song(music_job *job, keel_error *err) {
    minimax_song *song = job->song;
    if (song->replay && !music_makes_audio(job)) return KEEL_OK;
    TRY(run_language_stage(song, err));
    if (!music_makes_audio(job)) return KEEL_OK;

    TRY(music_load(job, song->condition.run, err));
    TRY(music_load(job, song->flow.run, err));
    TRY(make_latents(song, err));
    condition_free(&song->condition);
    flow_free(&song->flow);
    free_mixed(song);

    TRY(music_load(job, song->vocoder.run, err));
    TRY(make_audio(song, err));
    runner_unload(song->vocoder.run);
    return KEEL_OK;
}

const music_system minimax_system = {.name = "MiniMax Music 3",
                                     .parts = minimax_parts,
                                     .part_count = MINIMAX_PARTS,
                                     .steps_field = "steps",
                                     .open = open_song,
                                     .plan = plan_song,
                                     .compose = compose_song,
                                     .close = close_song};
