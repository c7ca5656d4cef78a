#include "music/music.h"

#include "cli/console.h"
#include "cli/input.h"
#include "cli/load.h"
#include "cli/music_sets.h"
#include "cli/parse.h"
#include "cli/stages.h"
#include "os/clock.h"
#include "os/file.h"
#include "os/terminal.h"

typedef struct {
    const cli_options *options;
    music_order order;
    strbuf text, folder;
    music_sets sets;
    const char *inputs[5];
    stage_clock stage;
    music_job *job;
    loaded_model loaded; /* for its devices */
} music_command;

/* The request */

static keel_status check_flags(const cli_options *options, keel_error *err) {
    const music_flags *named = &options->music;
    if (named->folder && options->model.repository)
        return FAIL_USAGE(err, "give only one", "both --models and -hf name the models");
    if (!named->folder && !options->model.repository)
        return FAIL_USAGE(err, "give --models DIR, or -hf OWNER/REPO to download a set",
                          "no models are given");
    if (!named->request && !options->prompt.text && !named->describe)
        return FAIL_USAGE(err, "describe the music with -p TEXT, or give --request FILE",
                          "no request is given");
    if (named->describe && (named->codes_only || named->no_lm))
        return FAIL_USAGE(err, "give only one",
                          "--describe goes with neither --codes-only nor --no-lm");
    if (named->codes_only && named->no_lm)
        return FAIL_USAGE(err, "give only one",
                          "--codes-only runs only the language model, and --no-lm skips it");
    const char *const inputs[] = {named->request, named->lyrics};
    if (inputs[0] && inputs[1] && strcmp(inputs[0], "-") == 0 && strcmp(inputs[1], "-") == 0)
        return FAIL_USAGE(err, "put one of them in a file",
                          "both --request and --lyrics read standard input");
    return KEEL_OK;
}

static keel_status read_text(music_command *c, const char *path, unsigned rules, keel_error *err) {
    strbuf_truncate(&c->text, 0);
    return read_text_file(path, TEXT_FOR_READING | rules, &c->text, err);
}

/* A flag overrides the file's field. */
static keel_status read_request(music_command *c, keel_error *err) {
    const music_flags *named = &c->options->music;
    json_t **request = &c->order.request;
    if (named->request) {
        TRY(read_text(c, named->request, 0, err));
        TRY(music_parse_json(input_name(named->request), strbuf_slice(&c->text), request, err));
    } else {
        *request = json_object();
    }
    const char *caption = c->options->prompt.text;
    if (caption) *request = with_field(*request, "caption", json_text(slice_of(caption)));
    if (named->lyrics) {
        TRY(read_text(c, named->lyrics, TEXT_DROP_NEWLINE, err));
        if (slice_is_blank(strbuf_slice(&c->text)))
            return FAIL(err, KEEL_ERROR_FORMAT,
                        "put the words in it, or [Instrumental]; or leave out --lyrics",
                        "%s is empty", input_name(named->lyrics));
        *request = with_field(*request, "lyrics", json_text(strbuf_slice(&c->text)));
    }
    if (named->task) *request = with_field(*request, "task_type", json_text(slice_of(named->task)));
    if (named->duration != 0)
        *request = with_field(*request, "duration", json_real(named->duration));
    int64_t seed = c->options->sampling.seed;
    if (seed >= 0) *request = with_field(*request, "seed", json_integer(seed));
    if (named->lm_seed >= 0)
        *request = with_field(*request, "lm_seed", json_integer(named->lm_seed));
    if (named->songs) *request = with_field(*request, "lm_batch_size", json_integer(named->songs));
    if (named->variations)
        *request = with_field(*request, "synth_batch_size", json_integer(named->variations));
    return *request ? KEEL_OK : FAIL_MEMORY(err, "the request");
}

static keel_status find_models(music_command *c, keel_error *err) {
    c->order.folder = c->options->music.folder;
    if (c->order.folder) return KEEL_OK;
    if (c->order.output) TRY(output_file_check(c->order.output, c->order.force, err));
    music_sets_for(c->order.request, c->order.no_lm, &c->sets);
    const hub_set *set;
    TRY(download_model(&c->options->model, c->sets.all, &c->folder, &set, err));
    c->order.folder = c->folder.data;
    c->order.chosen_files = set->files;
    return KEEL_OK;
}

/* The work */

/* A caption can be longer than a line of the log, so it is broken at a space or else a character.
 */
static void show_caption(slice caption) {
    enum { LINE_BYTES = 500 };
    log_line(LOG_INFO, "the language model rewrote the caption; \"use_cot_caption\": false in the "
                       "request, or --no-lm, keeps yours");
    while (caption.size) {
        size_t size = MIN(caption.size, LINE_BYTES);
        if (size < caption.size) {
            const char *space = memrchr(caption.data, ' ', size);
            if (space) size = (size_t)(space - caption.data) + 1;
            while (((uint8_t)caption.data[size] & 0xc0) == 0x80) size--;
        }
        log_line(LOG_INFO, "caption: %.*s", (int)size, caption.data);
        caption = (slice){caption.data + size, caption.size - size};
    }
}

static keel_status save(music_command *c, double start, keel_error *err) {
    if (!music_take_at(c->job, 0)->path) {
        strbuf_truncate(&c->text, 0);
        TRY(music_request_text(c->job, &c->text, err));
        out_write(strbuf_slice(&c->text));
        return KEEL_OK;
    }
    interrupts_hold();
    keel_status status = music_save(c->job, err);
    interrupts_release();
    progress_end();
    TRY(status);
    size_text taken = format_time(clock_seconds() - start);
    for (size_t i = 0; i < music_take_count(c->job); i++) {
        const music_take *take = music_take_at(c->job, i);
        if (take->audio)
            log_line(LOG_INFO, "wrote %s: %.1f s of audio in %s; %s repeats it", take->path,
                     audio_seconds(take->audio), taken.text, take->request_path);
        else
            log_line(LOG_INFO, "wrote %s in %s", take->path, taken.text);
    }
    return KEEL_OK;
}

static keel_status make_music(music_command *c, keel_error *err) {
    TRY(check_flags(c->options, err));
    TRY(read_request(c, err));
    TRY(find_models(c, err));
    double start = clock_seconds();
    keel_status status = music_open(&c->order, &c->job, err);
    /* A fault in a file is no mistake in the command line. */
    TRY(status == KEEL_ERROR_ARGUMENT && c->options->music.request ? KEEL_ERROR_FORMAT : status);
    TRY(load_device(&c->options->model, &c->loaded, err));
    log_devices(&c->loaded.devices);
    TRY(music_compose(c->job, &c->loaded.devices, err));
    end_stage(&c->stage);
    return save(c, start, err);
}

keel_status music_main(const cli_options *options, keel_error *err) {
    music_command c = {.options = options};
    const music_flags *named = &options->music;
    const char *const inputs[] = {named->request, named->lyrics, named->source, named->reference};
    for (size_t i = 0, count = 0; i < COUNT_OF(inputs); i++)
        if (inputs[i]) c.inputs[count++] = inputs[i];
    c.order = (music_order){.adapters = named->adapters,
                            .goal = named->describe     ? MUSIC_DESCRIBE
                                    : named->codes_only ? MUSIC_CODES
                                                        : MUSIC_SONG,
                            .steps = (size_t)named->steps,
                            .no_lm = named->no_lm,
                            .source.path = named->source,
                            .reference.path = named->reference,
                            .output = named->output,
                            .inputs = c.inputs,
                            .force = options->force,
                            .format = (audio_format)named->format,
                            .offload = engine_options_from(&options->model).offload,
                            .loading = progress_of_loading(&c.stage),
                            .progress = progress_of_steps(&c.stage),
                            .show_caption = show_caption};
    if (named->request && strcmp(named->request, "-") != 0) c.order.request_path = named->request;
    if (c.order.goal != MUSIC_SONG && c.order.output && strcmp(c.order.output, "-") == 0)
        c.order.output = NULL;
    keel_status status = make_music(&c, err);
    music_close(c.job);
    unload(&c.loaded);
    json_decref(c.order.request);
    strbuf_free(&c.text);
    strbuf_free(&c.folder);
    return status;
}
