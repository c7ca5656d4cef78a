/* The one table of flags, from which parsing, help and suggestions all work. */
#pragma once

#include "base/strings.h"
#include "cli/commands.h"

typedef enum {
    FLAG_ON,        /* bool */
    FLAG_OFF,       /* bool */
    FLAG_TEXT,      /* const char * */
    FLAG_TEXTS,     /* adds to a text_list */
    FLAG_INTEGER,   /* int64_t */
    FLAG_REAL,      /* double */
    FLAG_CHOICE,    /* int64_t */
    FLAG_SPLIT,     /* double[MAX_GPUS] */
    FLAG_OVERRIDES, /* adds to an override_list */
    /* These add to a number_list, from values with commas between them. */
    FLAG_INTEGERS,
    FLAG_CHOICES,
    FLAG_PAIR,
    /* These are llama.cpp's, and fill nothing. */
    FLAG_NO_EFFECT, /* accepted; `help`, if any, is the line that says why it does nothing */
    FLAG_NOT_BUILT, /* refused, since it would change results; `help` is the remedy */
} flag_kind;

typedef struct {
    const char *name; /* NULL ends a list */
    int64_t value;
} flag_choice;

typedef struct {
    const char *spellings; /* with spaces between them */
    const char *value;     /* its name in the help; NULL if none, in brackets if optional */
    unsigned commands;
    flag_kind kind;
    size_t offset; /* in cli_options */
    const char *help;
    /* The default. For a flag that fills nothing, the values that ask for what keel does anyway,
     * with spaces between them. */
    const char *initial;
    double min, max;
    const flag_choice *choices; /* for a flag of integers: words that may stand for some */
} flag;

extern const flag flags[];
extern const size_t flag_count;

static inline bool flag_fills_nothing(const flag *row) {
    return row->kind == FLAG_NO_EFFECT || row->kind == FLAG_NOT_BUILT;
}

static inline bool flag_takes_integers(const flag *row) {
    return row->kind == FLAG_INTEGER || row->kind == FLAG_INTEGERS;
}
