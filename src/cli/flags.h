/* The tables of flags, from which parsing, help and suggestions all work. */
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
    FLAG_SHORTHAND, /* stands for the flags in `settings` */
    FLAG_COMMAND,   /* runs the command that `help` names */
} flag_kind;

typedef struct {
    const char *name; /* NULL ends a list */
    int64_t value;
} flag_choice;

typedef struct flag {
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
    const flag_choice *choices;   /* for a flag of integers: words that may stand for some */
    const flag_setting *settings; /* ending in {0} */
} flag;

/* keel's own, and then the rest of llama.cpp's. */
extern const flag flags[], llama_flags[];
extern const size_t flag_count, llama_flag_count;

/* Counts through both tables, and gives NULL after them. */
static inline const flag *flag_at(size_t index) {
    if (index < flag_count) return &flags[index];
    return index - flag_count < llama_flag_count ? &llama_flags[index - flag_count] : NULL;
}

static inline bool flag_fills_nothing(const flag *row) {
    return row->kind >= FLAG_NO_EFFECT;
}

static inline size_t flag_index(const flag *row) {
    return flag_fills_nothing(row) ? flag_count + (size_t)(row - llama_flags)
                                   : (size_t)(row - flags);
}

static inline bool flag_takes_integers(const flag *row) {
    return row->kind == FLAG_INTEGER || row->kind == FLAG_INTEGERS;
}
