#include "music/acestep/brief.h"

#include <stdio.h>
#include <strings.h>

static const char *const accidentals[] = {"", "#", "b", "\u266f", "\u266d"};
static const char *const time_signatures[] = {"2", "3", "4", "6"};
static const char *const languages[] = {
    "ar", "az", "bg", "bn", "ca", "cs", "da", "de", "el", "en",  "es", "fa",     "fi",
    "fr", "he", "hi", "hr", "ht", "hu", "id", "is", "it", "ja",  "ko", "la",     "lt",
    "ms", "ne", "nl", "no", "pa", "pl", "pt", "ro", "ru", "sa",  "sk", "sr",     "sv",
    "sw", "ta", "te", "th", "tl", "tr", "uk", "ur", "vi", "yue", "zh", "unknown"};

void ace_brief_free(ace_brief *brief) {
    strbuf_free(&brief->caption);
    strbuf_free(&brief->lyrics);
}

void ace_brief_settle_language(ace_brief *brief) {
    if (ace_is_instrumental(brief)) brief->values[ACE_LANGUAGE] = (ace_value){"unknown"};
}

const char *ace_field_name(ace_field field) {
    static const char *const names[] = {"bpm", "duration", "keyscale", "language", "timesignature"};
    return names[field];
}

static ace_value number_at(size_t index, int first, int last) {
    ace_value value = {0};
    if (index <= (size_t)(last - first))
        snprintf(value.text, sizeof value.text, "%d", first + (int)index);
    return value;
}

static ace_value word_at(size_t index, const char *const *words, size_t count) {
    ace_value value = {0};
    if (index < count) snprintf(value.text, sizeof value.text, "%s", words[index]);
    return value;
}

static ace_value key_at(size_t index) {
    size_t spelling = index / 2, note = spelling / COUNT_OF(accidentals);
    ace_value value = {0};
    if (note < 7)
        snprintf(value.text, sizeof value.text, "%c%s %s", 'A' + (int)note,
                 accidentals[spelling % COUNT_OF(accidentals)], index % 2 ? "minor" : "major");
    return value;
}

ace_value ace_value_at(ace_field field, size_t index) {
    switch (field) {
    case ACE_BPM:
        return number_at(index, ACE_MIN_BPM, ACE_MAX_BPM);
    case ACE_DURATION:
        return number_at(index, ACE_MIN_SECONDS, ACE_MAX_SECONDS);
    case ACE_KEYSCALE:
        return key_at(index);
    case ACE_LANGUAGE:
        return word_at(index, languages, COUNT_OF(languages));
    default:
        return word_at(index, time_signatures, COUNT_OF(time_signatures));
    }
}

ace_value ace_value_named(ace_field field, slice text) {
    for (size_t i = 0;; i++) {
        ace_value value = ace_value_at(field, i);
        size_t size = strlen(value.text);
        if (!size || (size == text.size && !strncasecmp(value.text, text.data, size))) return value;
    }
}

void ace_append_words(strbuf *line, slice text) {
    size_t start = line->size;
    bool gap = false;
    for (size_t i = 0; i < text.size; i++) {
        bool is_space = (uint8_t)text.data[i] <= ' ' || text.data[i] == 0x7f;
        if (!is_space && gap && line->size > start) strbuf_putc(line, ' ');
        if (!is_space) strbuf_putc(line, text.data[i]);
        gap = is_space;
    }
}
