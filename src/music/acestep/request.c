#include "music/acestep/request.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

#include "base/alloc.h"

enum {
    /* acestep.cpp draws from all of the language model's code tokens. Those past the codebook wrap
     * around, there and in our detokenizer. */
    CODE_SLOTS = 65535,
    UNCODED_SECONDS = 30, /* acestep.cpp's length where nothing chooses one */
};

const char *ace_request_name(ace_field field) {
    return field == ACE_LANGUAGE ? "vocal_language" : ace_field_name(field);
}

/* Zero stands for a number that is not given. */
static double number_or_zero(fields *f, const char *name, double min, double max) {
    const json_t *value = field_value(f, name);
    if (json_is_number(value) && json_number_value(value) == 0) return 0;
    return field_number(f, name, min, max, 0);
}

static ace_value whole_number(ace_field field, double number) {
    char text[16];
    snprintf(text, sizeof text, "%d", (int)number);
    return ace_value_named(field, slice_of(text));
}

static ace_value read_choice(fields *f, ace_field field, slice text, const char *choices) {
    ace_value value = ace_value_named(field, text);
    if (text.size && !*value.text) field_refuse(f, ace_request_name(field), choices);
    return value;
}

static ace_value read_time_signature(fields *f) {
    const json_t *given = field_value(f, "timesignature");
    char digits[24];
    snprintf(digits, sizeof digits, "%lld", (long long)json_integer_value(given));
    slice text = json_is_integer(given) ? slice_of(digits) : field_text(f, "timesignature");
    if (slice_is(text, "6/8") || (text.size == 3 && slice_ends_with(text, slice_of("/4"))))
        text.size = 1;
    return read_choice(f, ACE_TIMESIGNATURE, text, "\"2\", \"3\", \"4\" or \"6\"");
}

static slice trimmed(slice text) {
    while (text.size && (uint8_t)text.data[0] <= ' ') text = (slice){text.data + 1, text.size - 1};
    while (text.size && (uint8_t)text.data[text.size - 1] <= ' ') text.size--;
    return text;
}

/* The tag of an instrumental gets the one spelling that the models know. */
static void read_lyrics(slice text, strbuf *lyrics) {
    slice words = trimmed(text), tag = slice_of(ACE_INSTRUMENTAL);
    if (words.size == tag.size && strncasecmp(words.data, tag.data, tag.size) == 0) text = tag;
    for (size_t i = 0; words.size && i < text.size; i++)
        if (text.data[i] != '\r') strbuf_putc(lyrics, text.data[i]);
}

static void read_brief(fields *f, bool needs_caption, double seconds, ace_brief *brief) {
    slice caption = needs_caption ? field_caption(f) : field_text(f, "caption");
    strbuf_append(&brief->caption, caption.data, caption.size);
    read_lyrics(field_text(f, "lyrics"), &brief->lyrics);
    ace_value *values = brief->values;
    values[ACE_BPM] = whole_number(ACE_BPM, number_or_zero(f, "bpm", ACE_MIN_BPM, ACE_MAX_BPM));
    values[ACE_DURATION] = whole_number(ACE_DURATION, seconds);
    values[ACE_KEYSCALE] =
        read_choice(f, ACE_KEYSCALE, field_text(f, "keyscale"),
                    "a note from A to G, perhaps with # or b, and then \"major\" or \"minor\"");
    values[ACE_LANGUAGE] = read_choice(
        f, ACE_LANGUAGE, field_text(f, "vocal_language"),
        "\"unknown\" or one of the 50 codes in docs/reference/acestep.md, such as \"en\"");
    values[ACE_TIMESIGNATURE] = read_time_signature(f);
    ace_brief_settle_language(brief);
}

static void read_times(fields *f, ace_flow_settings *flow) {
    slice text = field_text(f, "custom_timesteps");
    if (!text.size) return;
    const char *at = text.data;
    bool valid = true;
    do {
        char *end;
        float time = strtof(at, &end);
        size_t count = flow->time_count;
        valid = end != at && count < COUNT_OF(flow->times) && time >= 0 && time <= 1 &&
                (!count || time < flow->times[count - 1]);
        if (valid) flow->times[flow->time_count++] = time;
        at = end + strspn(end, " ");
    } while (valid && *at++ == ',');
    if (!valid || at != text.data + text.size + 1 || flow->time_count < 2)
        field_refuse(f, "custom_timesteps", "2 to 101 falling numbers from 1 to 0, with commas");
}

/* The place of the field's word in a list such as "a, b or c". The first is the default. */
static size_t field_choice(fields *f, const char *name, const char *choices) {
    slice given = field_text(f, name), rest = slice_of(choices), word;
    for (size_t place = 0; given.size && take_part(&rest, ' ', &word);) {
        if (slice_is(word, "or")) continue;
        word.size -= slice_ends_with(word, slice_of(","));
        if (slice_equal(word, given)) return place;
        place++;
    }
    if (given.size) field_refuse(f, name, choices);
    return 0;
}

static void read_flow(fields *f, ace_flow_settings *flow) {
    flow->solver = (ace_solver_kind)field_choice(f, "solver", "euler, sde, dpm3m or stork4");
    flow->dcw_mode = (ace_dcw_mode)field_choice(f, "dcw_mode", "low, high, double or pix");
    flow->dcw_scaler = (float)field_number(f, "dcw_scaler", 0, 1, 0);
    flow->dcw_high_scaler = (float)field_number(f, "dcw_high_scaler", 0, 1, 0);
    flow->cover_strength = (float)field_number(f, "audio_cover_strength", 0, 1, 1);
    flow->closeness = (float)field_number(f, "cover_noise_strength", 0, 1, 0);
    flow->steps = (size_t)field_integer(f, "inference_steps", 0, ACE_MAX_STEPS, 0);
    flow->guidance = (float)number_or_zero(f, "guidance_scale", 1, 100);
    flow->shift = (float)number_or_zero(f, "shift", 0.1, 100);
    read_times(f, flow);
    flow->latent_rescale = (float)field_number(f, "latent_rescale", 0, 10, 1);
    flow->latent_shift = (float)field_number(f, "latent_shift", -10, 10, 0);
}

static void read_language(fields *f, music_goal goal, ace_request *request) {
    ace_language_settings *language = &request->language;
    ace_lm_mode mode = (ace_lm_mode)field_choice(f, "lm_mode", "generate, inspire or format");
    bool describes = goal == MUSIC_DESCRIBE;
    language->mode = mode = describes ? ACE_DESCRIBE : mode;
    /* A description should be faithful, not inventive. */
    language->temperature = (float)field_number(f, "lm_temperature", 0, 10, describes ? 0.3 : 0.85);
    language->guidance = (float)field_number(f, "lm_cfg_scale", 0, 100, 2);
    language->top_p = (float)field_number(f, "lm_top_p", 0, 1, describes ? 1 : 0.9);
    language->top_k = (int32_t)field_integer(f, "lm_top_k", 0, INT32_MAX, 0);
    language->negative_prompt = field_text(f, "lm_negative_prompt");
    language->rewrites_caption =
        field_flag(f, "use_cot_caption", true) || mode == ACE_INSPIRE || describes;
    language->rewrites_lyrics =
        (mode == ACE_INSPIRE || mode == ACE_FORMAT) && !ace_is_instrumental(&request->brief);
    language->writes_codes = mode == ACE_GENERATE || goal == MUSIC_SONG;
}

keel_status ace_request_read(fields *f, music_goal goal, ace_request *request, keel_error *err) {
    field_value(f, "stork_substeps"); /* solver.c has no need of substeps */

    double seconds = number_or_zero(f, "duration", ACE_MIN_SECONDS, ACE_MAX_SECONDS);
    ace_task_read(f, &request->task);
    bool composes = goal == MUSIC_SONG || goal == MUSIC_CODES;
    read_brief(f, composes && !ace_task_is_on_tracks(&request->task), seconds, &request->brief);
    request->code_count = field_codes(f, "audio_codes", CODE_SLOTS - 1,
                                      ACE_MAX_SECONDS * ACE_CODES_PER_SECOND, &request->codes);
    double coded = (double)request->code_count / ACE_CODES_PER_SECOND;
    if (!request->code_count)
        request->code_count = (size_t)(seconds * ACE_CODES_PER_SECOND);
    else if (request->task.kind == ACE_TEXT2MUSIC && seconds > 0 && fabs(seconds - coded) >= 1)
        log_line(LOG_WARNING,
                 "the duration is %g s, but the song lasts as long as its audio_codes: %g s",
                 seconds, coded);
    read_language(f, goal, request);
    read_flow(f, &request->flow);
    if (request->brief.caption.failed || request->brief.lyrics.failed)
        return FAIL_MEMORY(err, "the request");
    return fields_check(f, err);
}

void ace_request_drop_codes(ace_request *request) {
    request->uncoded = true;
    mem_free(request->codes);
    request->codes = NULL;
    if (!request->code_count) request->code_count = UNCODED_SECONDS * ACE_CODES_PER_SECOND;
}

void ace_request_free(ace_request *request) {
    ace_brief_free(&request->brief);
    mem_free(request->codes);
}
