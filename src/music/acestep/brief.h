/* What ACE-Step is told of a song: a caption, lyrics, and five fields with few possible values. */
#pragma once

#include "base/strbuf.h"

#define ACE_INSTRUMENTAL "[Instrumental]"

enum {
    ACE_MIN_BPM = 30,
    ACE_MAX_BPM = 300,
    ACE_MIN_SECONDS = 10,
    ACE_MAX_SECONDS = 600,
    ACE_CODES_PER_SECOND = 5,
    ACE_CODEBOOK = 64000,
    ACE_MAX_CAPTION_TOKENS = 512,
    ACE_MAX_LYRIC_TOKENS = 2000, /* with their heading, within the 2048 that training used */
};

/* In the order in which the language model writes them. The caption comes after the first. */
typedef enum {
    ACE_BPM,
    ACE_DURATION,
    ACE_KEYSCALE,
    ACE_LANGUAGE,
    ACE_TIMESIGNATURE,
    ACE_FIELD_COUNT
} ace_field;

typedef struct {
    char text[16]; /* empty while it is unknown */
} ace_value;

typedef struct {
    strbuf caption, lyrics;
    ace_value values[ACE_FIELD_COUNT];
} ace_brief;

/* What the language model is asked for: what a brief lacks; a brief from a few words; a tidier
 * brief; or the brief of some audio codes. */
typedef enum { ACE_GENERATE, ACE_INSPIRE, ACE_FORMAT, ACE_DESCRIBE } ace_lm_mode;

static inline bool ace_is_instrumental(const ace_brief *brief) {
    return slice_is(strbuf_slice(&brief->lyrics), ACE_INSTRUMENTAL);
}

void ace_brief_free(ace_brief *brief);

/* An instrumental has the language "unknown", as in training. */
void ace_brief_settle_language(ace_brief *brief);

const char *ace_field_name(ace_field field); /* as the language model spells it */

/* A field's values, one for each index, and then an empty one. */
ace_value ace_value_at(ace_field field, size_t index);

/* The value that `text` spells in any case, or an empty one. */
ace_value ace_value_named(ace_field field, slice text);

/* Appends the words of `text` with one space between them. Control characters count as spaces. */
void ace_append_words(strbuf *line, slice text);
