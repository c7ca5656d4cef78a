#include "music/acestep/writer.h"

#include <float.h>

#include "base/alloc.h"
#include "base/log.h"
#include "music/acestep/yaml.h"
#include "music/vocabulary.h"
#include "text/utf8.h"

#define BANNED (-FLT_MAX)

enum { MOST_VALUES = ACE_MAX_SECONDS, LYRIC_HEADING_TOKENS = 32, LYRIC_HEADING_BYTES = 64 };

typedef struct {
    ace_value value;
    token_list tokens;
    bool possible;
    float logit; /* of its next token */
} candidate;

typedef struct {
    const ace_writer *writer;
    token_list unsent; /* so that a run of fixed tokens takes one pass */
    candidate *candidates;
    strbuf text;
} draft;

static keel_status add_token(draft *d, token_id token, keel_error *err) {
    return token_list_append(&d->unsent, &token, 1) ? KEEL_OK : FAIL_MEMORY(err, "a prompt");
}

static keel_status add_text(draft *d, const char *text, keel_error *err) {
    return vocabulary_encode(d->writer->tok, slice_of(text), &d->unsent, err);
}

static keel_status add_name(draft *d, const char *name, keel_error *err) {
    TRY(add_text(d, name, err));
    return add_text(d, ":", err);
}

static keel_status next_logits(draft *d, float **logits, keel_error *err) {
    size_t count = d->unsent.count;
    d->unsent.count = 0;
    return d->writer->continue_with(d->writer->user, d->unsent.ids, count, logits, err);
}

static token_id likeliest(const float *logits, size_t count) {
    size_t best = 0;
    for (size_t i = 1; i < count; i++)
        if (logits[i] > logits[best]) best = i;
    return (token_id)best;
}

static keel_status encode_value(draft *d, ace_value value, token_list *tokens, keel_error *err) {
    strbuf_truncate(&d->text, 0);
    strbuf_printf(&d->text, " %s\n", value.text);
    if (d->text.failed) return FAIL_MEMORY(err, "a prompt");
    return vocabulary_encode(d->writer->tok, strbuf_slice(&d->text), tokens, err);
}

/* Picks among the tokens that the possible candidates have at `place`. */
static keel_status pick_token(draft *d, size_t count, size_t place, bool greedy, token_id *token,
                              keel_error *err) {
    float *logits;
    TRY(next_logits(d, &logits, err));
    candidate *all = d->candidates;
    for (size_t i = 0; i < count; i++)
        if (all[i].possible) all[i].logit = MAX(logits[all[i].tokens.ids[place]], BANNED / 2);
    for (size_t i = 0; i < ACE_WRITER_ROWS; i++) logits[i] = BANNED;
    for (size_t i = 0; i < count; i++)
        if (all[i].possible) logits[all[i].tokens.ids[place]] = all[i].logit;
    if (!greedy) return sampler_sample(d->writer->chooser, logits, token, err);
    *token = likeliest(logits, ACE_WRITER_ROWS);
    return KEEL_OK;
}

/* Every value ends in a newline, so none is the start of another. */
static keel_status choose_value(draft *d, ace_field field, ace_value *value, keel_error *err) {
    candidate *all = d->candidates;
    size_t count = 0;
    for (; *(all[count].value = ace_value_at(field, count)).text; count++) {
        all[count].possible = true;
        all[count].tokens.count = 0;
        TRY(encode_value(d, all[count].value, &all[count].tokens, err));
    }
    for (size_t place = 0;; place++) {
        token_id token = NO_TOKEN;
        bool is_choice = false;
        for (size_t i = 0; i < count; i++) {
            if (!all[i].possible) continue;
            if (all[i].tokens.count == place) {
                *value = all[i].value;
                return KEEL_OK;
            }
            is_choice |= token != NO_TOKEN && token != all[i].tokens.ids[place];
            token = all[i].tokens.ids[place];
        }
        /* The authors never draw the language at random. */
        if (is_choice) TRY(pick_token(d, count, place, field == ACE_LANGUAGE, &token, err));
        for (size_t i = 0; i < count; i++)
            all[i].possible = all[i].possible && all[i].tokens.ids[place] == token;
        TRY(add_token(d, token, err));
    }
}

static keel_status write_field(draft *d, ace_field field, ace_value *value, keel_error *err) {
    TRY(add_name(d, ace_field_name(field), err));
    if (!*value->text) return choose_value(d, field, value, err);
    return encode_value(d, *value, &d->unsent, err);
}

static keel_status keep_token(draft *d, token_id token, keel_error *err) {
    slice piece = tokenizer_piece(d->writer->tok, token, false);
    strbuf_append(&d->text, piece.data, piece.size);
    return d->text.failed ? FAIL_MEMORY(err, "the song's text") : add_token(d, token, err);
}

/* Drops what a JSON file or a terminal could not take. */
static void keep_clean_text(strbuf *text) {
    size_t kept = 0;
    for (size_t at = 0; at < text->size;) {
        uint32_t code = 0;
        size_t size = utf8_decode((slice){text->data + at, text->size - at}, &code);
        bool is_control =
            (code < ' ' && code != '\n' && code != '\t') || (code >= 0x7f && code < 0xa0);
        if (size && !is_control) {
            memmove(text->data + kept, text->data + at, size);
            kept += size;
        }
        at += MAX(size, 1);
    }
    strbuf_truncate(text, kept);
}

/* Text may take more tokens when it is read back than it took to write. */
static keel_status shorten(const tokenizer *tok, strbuf *text, size_t most, bool *cut,
                           keel_error *err) {
    token_list tokens = {0};
    keel_status status = text->failed ? FAIL_MEMORY(err, "the song's text") : KEEL_OK;
    while (status == KEEL_OK) {
        tokens.count = 0;
        status = vocabulary_encode(tok, strbuf_slice(text), &tokens, err);
        if (status != KEEL_OK || tokens.count <= most) break;
        strbuf_truncate(text, text->size * most / tokens.count);
        keep_clean_text(text);
        *cut = true;
    }
    token_list_free(&tokens);
    return status;
}

static bool at_line_start(const draft *d) {
    return slice_ends_with(strbuf_slice(&d->text), slice_of("\n"));
}

/* A folded line is indented, so the caption ends where the model would rather not indent. */
static keel_status draw_caption(draft *d, keel_error *err) {
    const tokenizer *tok = d->writer->tok;
    size_t unsent = d->unsent.count;
    TRY(add_text(d, "`", err));
    token_id backtick = d->unsent.ids[d->unsent.count - 1];
    d->unsent.count = unsent;
    for (size_t count = 0; count < ACE_MAX_CAPTION_TOKENS; count++) {
        float *logits;
        TRY(next_logits(d, &logits, err));
        for (size_t i = ACE_END_OF_TEXT; i < ACE_WRITER_ROWS; i++) logits[i] = BANNED;
        logits[backtick] = BANNED; /* as the authors do, to keep code blocks out */
        token_id token = likeliest(logits, ACE_WRITER_ROWS);
        slice piece = tokenizer_piece(tok, token, false);
        if (!at_line_start(d))
            TRY(sampler_sample(d->writer->chooser, logits, &token, err));
        else if (!piece.size || (piece.data[0] != ' ' && piece.data[0] != '\t'))
            return KEEL_OK;
        TRY(keep_token(d, token, err));
    }
    return at_line_start(d) ? KEEL_OK : add_text(d, "\n", err);
}

static keel_status write_caption(draft *d, strbuf *caption, keel_error *err) {
    TRY(add_name(d, "caption", err));
    strbuf_truncate(&d->text, 0);
    TRY(draw_caption(d, err));
    keep_clean_text(&d->text);
    strbuf line = {0};
    ace_yaml_unfold(strbuf_slice(&d->text), &line);
    bool cut = false;
    keel_status status = shorten(d->writer->tok, &line, ACE_MAX_CAPTION_TOKENS, &cut, err);
    if (status == KEEL_OK && strspn(strbuf_string(&line), " ") < line.size) {
        if (d->writer->show_caption && !slice_equal(strbuf_slice(&line), strbuf_slice(caption)))
            d->writer->show_caption(strbuf_slice(&line));
        strbuf user_caption = *caption;
        *caption = line;
        line = user_caption;
    }
    strbuf_free(&line);
    return status;
}

static keel_status draw_lyrics(draft *d, bool *cut, keel_error *err) {
    for (size_t count = 0; count < ACE_MAX_LYRIC_TOKENS + LYRIC_HEADING_TOKENS; count++) {
        float *logits;
        token_id token;
        TRY(next_logits(d, &logits, err));
        logits[ACE_TURN_START] = BANNED;
        TRY(sampler_sample(d->writer->chooser, logits, &token, err));
        if (token >= ACE_END_OF_TEXT) return KEEL_OK;
        TRY(keep_token(d, token, err));
    }
    *cut = true;
    return KEEL_OK;
}

static keel_status write_lyrics(draft *d, strbuf *lyrics, keel_error *err) {
    static const char heading[] = "# Lyric\n";
    bool cut = false;
    TRY(add_token(d, ACE_THINK_END, err));
    strbuf_truncate(&d->text, 0);
    TRY(draw_lyrics(d, &cut, err));
    keep_clean_text(&d->text);

    const char *start = strbuf_string(&d->text), *found = strstr(start, heading);
    if (found && found - start < LYRIC_HEADING_BYTES) start = found + strlen(heading);
    start += strspn(start, " \t\n");
    if (*start) strbuf_truncate(lyrics, 0);
    strbuf_puts(lyrics, start);
    while (lyrics->size && strchr(" \t\n", lyrics->data[lyrics->size - 1]))
        strbuf_truncate(lyrics, lyrics->size - 1);
    if (!lyrics->size) strbuf_puts(lyrics, ACE_INSTRUMENTAL);
    TRY(shorten(d->writer->tok, lyrics, ACE_MAX_LYRIC_TOKENS, &cut, err));
    if (cut)
        log_line(LOG_WARNING, "the language model's lyrics were cut off at %d tokens",
                 ACE_MAX_LYRIC_TOKENS);
    return KEEL_OK;
}

static keel_status write_all(draft *d, ace_brief *brief, keel_error *err) {
    ace_value *language = &brief->values[ACE_LANGUAGE];
    if (strcmp(language->text, "unknown") == 0) *language = (ace_value){0};
    ace_brief_settle_language(brief);

    TRY(add_token(d, ACE_THINK, err));
    TRY(add_text(d, "\n", err));
    for (ace_field field = 0; field < ACE_FIELD_COUNT; field++) {
        TRY(write_field(d, field, &brief->values[field], err));
        if (field == ACE_BPM && d->writer->rewrites_caption)
            TRY(write_caption(d, &brief->caption, err));
    }
    if (!brief->lyrics.size || d->writer->rewrites_lyrics)
        TRY(write_lyrics(d, &brief->lyrics, err));
    ace_brief_settle_language(brief);
    return KEEL_OK;
}

keel_status ace_write(const ace_writer *writer, ace_brief *brief, keel_error *err) {
    draft d = {.writer = writer, .candidates = NEW_ARRAY(candidate, MOST_VALUES)};
    if (!d.candidates) return FAIL_MEMORY(err, "the fields' values");
    keel_status status = write_all(&d, brief, err);
    for (size_t i = 0; i < MOST_VALUES; i++) token_list_free(&d.candidates[i].tokens);
    mem_free(d.candidates);
    token_list_free(&d.unsent);
    strbuf_free(&d.text);
    return status;
}

bool ace_brief_has_gaps(const ace_brief *brief) {
    for (ace_field field = 0; field < ACE_FIELD_COUNT; field++)
        if (field != ACE_LANGUAGE && !*brief->values[field].text) return true;
    return !brief->lyrics.size;
}

size_t ace_most_written(const ace_brief *brief, bool rewrites_caption) {
    return ACE_MAX_FIELD_TOKENS + (rewrites_caption ? ACE_MAX_CAPTION_TOKENS : 0) +
           (brief->lyrics.size ? 0 : ACE_MAX_LYRIC_TOKENS + LYRIC_HEADING_TOKENS);
}
