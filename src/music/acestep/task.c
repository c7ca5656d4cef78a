#include "music/acestep/task.h"

#include <ctype.h>
#include <math.h>
#include <stdio.h>

#include "base/log.h"
#include "music/acestep/prompts.h"

#define TRACKS \
    "vocals backing_vocals drums bass guitar keyboard percussion strings synth fx brass woodwinds"

/* The models were trained on these words. A track's name goes between `before` and `after`. */
static const struct {
    const char *name, *instruction, *before, *after;
} tasks[ACE_TASK_COUNT] = {
    [ACE_TEXT2MUSIC] = {.name = "text2music", .instruction = ACE_CODES_INSTRUCTION},
    [ACE_COVER] = {.name = "cover", .instruction = ACE_CODES_INSTRUCTION},
    [ACE_COVER_NOFSQ] = {.name = "cover-nofsq", .instruction = ACE_CODES_INSTRUCTION},
    [ACE_REPAINT] = {.name = "repaint",
                     .instruction = "Repaint the mask area based on the given conditions:"},
    [ACE_LEGO] = {"lego", "Generate the track based on the audio context:", "Generate the ",
                  " track based on the audio context:"},
    [ACE_EXTRACT] = {"extract", "Extract the track from the audio:", "Extract the ",
                     " track from the audio:"},
    [ACE_COMPLETE] = {"complete", "Complete the input track:", "Complete the input track with ",
                      ":"},
};

const char *ace_task_name(ace_task_kind kind) {
    return tasks[kind].name;
}

static ace_task_kind read_kind(fields *f) {
    slice name = field_text(f, "task_type");
    for (ace_task_kind kind = 0; kind < ACE_TASK_COUNT; kind++)
        if (slice_is(name, tasks[kind].name)) return kind;
    if (name.size)
        field_refuse(f, "task_type",
                     "text2music, cover, cover-nofsq, repaint, lego, extract or complete");
    return ACE_TEXT2MUSIC;
}

/* Several tracks have " | " between them. */
static void name_tracks(slice given, ace_task *task) {
    char name[ACE_MAX_TRACK_BYTES + 1] = "";
    for (size_t i = 0; i < given.size; i++) name[i] = (char)tolower((uint8_t)given.data[i]);
    bool is_known = true;
    for (slice rest = slice_of(name), word; take_part(&rest, ' ', &word);)
        is_known &= !word.size || has_word(TRACKS " |", word);
    if (!is_known) log_line(LOG_WARNING, "the model was trained only on the tracks " TRACKS);
    for (char *at = name; *at; at++) *at = (char)toupper((uint8_t)*at);
    snprintf(task->instruction, sizeof task->instruction, "%s%s%s", tasks[task->kind].before, name,
             tasks[task->kind].after);
}

void ace_task_read(fields *f, ace_task *task) {
    task->kind = read_kind(f);
    snprintf(task->instruction, sizeof task->instruction, "%s", tasks[task->kind].instruction);
    slice track = field_text(f, "track");
    if (track.size > ACE_MAX_TRACK_BYTES)
        field_refuse(f, "track", "the name of a track, of at most 128 bytes");
    else if (track.size && ace_task_is_on_tracks(task))
        name_tracks(track, task);
    task->start = field_number(f, "repainting_start", -ACE_MAX_SECONDS, ACE_MAX_SECONDS, 0);
    task->end = field_number(f, "repainting_end", -1, ACE_MAX_SECONDS, -1);
    task->has_span =
        task->kind == ACE_REPAINT || (task->kind == ACE_LEGO && (task->start || task->end > 0));
}

static bool mentions(slice name, const char *word) {
    for (slice part; take_part(&name, '-', &part);)
        if (slice_is(part, word)) return true;
    return false;
}

/* Only its name tells an SFT model from a base one. */
keel_status ace_task_check_model(const ace_task *task, const ace_config *config, keel_error *err) {
    if (!ace_task_is_on_tracks(task)) return KEEL_OK;
    slice name;
    TRY(gguf_get_string_or(config->file, "general.name", "", &name, err));
    if (!config->is_turbo && (!mentions(name, "sft") || mentions(name, "base"))) return KEEL_OK;
    return FAIL(
        err, KEEL_ERROR_ARGUMENT,
        "use a base model: put \"synth_model\": \"acestep-v15-base-Q8_0.gguf\" in the request",
        "%s is %s model, which was not trained for the task %s", gguf_path(config->file),
        config->is_turbo ? "a turbo" : "an SFT", tasks[task->kind].name);
}

/* A span's ends are rounded down to frames, as the authors do; one that reaches the source's end
 * takes its last frame too. Whole frames go before the source, so that it starts at one. */
keel_status ace_task_canvas(const ace_task *task, size_t source_samples, uint32_t sample_rate,
                            size_t frame_samples, ace_canvas *c, keel_error *err) {
    double start = task->has_span ? task->start : 0, end = task->has_span ? task->end : -1;
    size_t first_sample = (size_t)llround(fabs(start) * sample_rate);
    size_t end_sample = end >= 0    ? (size_t)llround(end * sample_rate)
                        : start < 0 ? 0
                                    : source_samples;
    *c = (ace_canvas){.lead = start < 0 ? ceil_div(first_sample, frame_samples) : 0};
    c->samples = c->lead * frame_samples + MAX(source_samples, end_sample);
    c->frames = ceil_div(c->samples, frame_samples);
    c->span.first = start < 0 ? 0 : first_sample / frame_samples;
    c->span.end = end_sample >= source_samples ? c->frames : c->lead + end_sample / frame_samples;
    if (c->span.first >= c->span.end || (start >= 0 && first_sample >= end_sample))
        return FAIL(err, KEEL_ERROR_ARGUMENT,
                    "make repainting_end at least 0.04 s later than repainting_start",
                    "there is nothing to repaint from %g s to %g s", start,
                    (double)end_sample / sample_rate);
    if (c->samples <= (size_t)ACE_MAX_SECONDS * sample_rate) return KEEL_OK;
    return FAIL(err, KEEL_ERROR_LIMIT, "extend it less",
                "the song would last %.2f s, and the most is %d s",
                (double)c->samples / sample_rate, ACE_MAX_SECONDS);
}
