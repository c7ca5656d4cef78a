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
    json_t *requests[MAX_COMMAND_OPERANDS + 1];
    music_order order;
    strbuf text, folder;
    music_sets sets;
    const char *inputs[MAX_COMMAND_OPERANDS + 5];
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
    if (!named->request && !options->prompt.text && !named->describe && !named->task)
        return FAIL_USAGE(err, "describe the music with -p TEXT, or give --request FILE",
                          "no request is given");
    if (options->operand_count && !named->request)
        return FAIL_USAGE(err, "put quotes round any value that has spaces",
                          "'%s' belongs to no flag", *options->operands);
    if (options->operand_count && (named->output || named->codes_only || named->describe))
        return FAIL_USAGE(err, "give one request, or leave out -o, --codes-only and --describe",
                          "'%s' would be a second request, and each then names its own audio",
                          *options->operands);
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

/* minimaxmusic.cpp takes the words themselves. They are told by a tag or a second line, so that a
 * misspelled path is never sung. */
static keel_status read_lyrics(music_command *c, const char *given, keel_error *err) {
    if (file_exists(given) || (given[0] != '[' && !strchr(given, '\n')))
        return read_text(c, given, TEXT_DROP_NEWLINE, err);
    strbuf_truncate(&c->text, 0);
    strbuf_puts(&c->text, given);
    return c->text.failed ? FAIL_MEMORY(err, "the lyrics") : KEEL_OK;
}

/* A flag overrides the file's field. */
static keel_status read_request(music_command *c, const char *path, json_t **request,
                                keel_error *err) {
    const music_flags *named = &c->options->music;
    if (path) {
        TRY(read_text(c, path, 0, err));
        TRY(music_parse_json(input_name(path), strbuf_slice(&c->text), request, err));
    } else {
        *request = json_object();
    }
    const char *caption = c->options->prompt.text;
    if (caption) *request = with_field(*request, "caption", json_text(slice_of(caption)));
    if (named->lyrics) {
        TRY(read_lyrics(c, named->lyrics, err));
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
    /* Before the download. A batch has other names, which music_open checks. */
    bool is_batch = json_number_value(json_object_get(c->order.request, "lm_batch_size")) > 1 ||
                    json_number_value(json_object_get(c->order.request, "synth_batch_size")) > 1;
    if (c->order.output && !is_batch) TRY(output_file_check(c->order.output, c->order.force, err));
    strbuf_truncate(&c->folder, 0);
    music_sets_for(c->order.request, c->order.goal, c->order.no_lm, &c->sets);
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

/* As for ace-synth, more files may follow that of --request. */
static const char *request_file(const music_command *c, size_t index) {
    return index ? c->options->operands[index - 1] : c->options->music.request;
}

static keel_status open_job(music_command *c, size_t index, bool quiet, keel_error *err) {
    music_close(c->job);
    c->job = NULL;
    const char *path = request_file(c, index);
    c->order.request = c->requests[index];
    c->order.request_path = path && strcmp(path, "-") != 0 ? path : NULL;
    c->order.quiet = quiet;
    TRY(find_models(c, err));
    keel_status status = music_open(&c->order, &c->job, err);
    if (status != KEEL_OK && c->order.is_one_of_several) error_prefix(err, "%s", input_name(path));
    /* A fault in a file is no mistake in the command line. */
    return status == KEEL_ERROR_ARGUMENT && path ? KEEL_ERROR_FORMAT : status;
}

static keel_status make_music(music_command *c, keel_error *err) {
    TRY(check_flags(c->options, err));
    size_t count = 1 + c->options->operand_count;
    for (size_t i = 0; i < count; i++)
        TRY(read_request(c, request_file(c, i), &c->requests[i], err));
    /* A fault in a later request shows before the first one takes its time. */
    for (size_t i = 1; i < count; i++) TRY(open_job(c, i, true, err));
    if (count > 1) TRY(music_shelf_create(&c->order.shelf, err));
    for (size_t i = 0; i < count; i++) {
        TRY(open_job(c, i, false, err));
        double start = clock_seconds();
        if (!i) {
            TRY(load_device(&c->options->model, &c->loaded, err));
            log_devices(&c->loaded.devices);
        }
        TRY(music_compose(c->job, &c->loaded.devices, err));
        end_stage(&c->stage);
        TRY(save(c, start, err));
    }
    return KEEL_OK;
}

keel_status music_main(const cli_options *options, keel_error *err) {
    music_command c = {.options = options};
    const music_flags *named = &options->music;
    const char *const inputs[] = {named->request, named->lyrics, named->source, named->reference};
    memcpy(c.inputs, options->operands, options->operand_count * sizeof *c.inputs);
    for (size_t i = 0, count = options->operand_count; i < COUNT_OF(inputs); i++)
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
                            .is_one_of_several = options->operand_count > 0,
                            .inputs = c.inputs,
                            .force = options->force,
                            .format = (audio_format)named->format,
                            .offload = engine_options_from(&options->model).offload,
                            .loading = progress_of_loading(&c.stage),
                            .progress = progress_of_steps(&c.stage),
                            .show_caption = show_caption};
    if (c.order.goal != MUSIC_SONG && c.order.output && strcmp(c.order.output, "-") == 0)
        c.order.output = NULL;
    keel_status status = make_music(&c, err);
    music_close(c.job);
    music_shelf_free(c.order.shelf);
    unload(&c.loaded);
    for (size_t i = 0; i < COUNT_OF(c.requests); i++) json_decref(c.requests[i]);
    strbuf_free(&c.text);
    strbuf_free(&c.folder);
    return status;
}
