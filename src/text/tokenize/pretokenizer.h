/* Cuts text into the words within which byte-level BPE merges. */
#pragma once

#include "base/error.h"
#include "base/strings.h"

enum { PRETOKENIZER_MAX_PATTERNS = 5 };

typedef struct {
    const char *names; /* the values of tokenizer.ggml.pre, between spaces; its own is first */
    /* Each pattern cuts the words of the one before into its matches and the text between them. */
    const char *patterns[PRETOKENIZER_MAX_PATTERNS];
    bool ignore_merges; /* a word that is a token is taken whole */
    bool add_bos;       /* unless the file says */
} pretokenizer_rule;

keel_status pretokenizer_find(slice name, const pretokenizer_rule **rule, keel_error *err);

typedef struct pretokenizer pretokenizer;

/* Where the system allows no JIT, `use_jit` makes no difference. */
keel_status pretokenizer_create(const pretokenizer_rule *rule, bool use_jit, pretokenizer **created,
                                keel_error *err);
void pretokenizer_free(pretokenizer *pre);

typedef void word_handler(void *user, slice word);

/* Hands over all of `text`, in order. A run of bytes that are not UTF-8 is a word of its own. */
keel_status pretokenizer_split(const pretokenizer *pre, slice text, word_handler *handler,
                               void *user, keel_error *err);
