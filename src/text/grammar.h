/* Structured output: a grammar says which texts a reply may be, and a matcher which tokens may come
 * next. Give the matcher to the batcher in a generation_request. docs/guides/structured-output.md
 * has the syntax and the limits. */
#pragma once

#include <jansson.h>

#include "base/error.h"
#include "base/strbuf.h"
#include "text/tokenizer.h"

/* Immutable: any number of threads may share one. */
typedef struct grammar grammar;

/* From GBNF with a rule named "root". `tok` resolves references to tokens, and is not kept. A
 * control token matches only such a reference, <|name|> or <[id]>, and never a literal. */
keel_status grammar_compile(slice gbnf, const tokenizer *tok, grammar **compiled, keel_error *err);

/* A JSON value that `schema` allows, or for NULL any JSON object. */
keel_status grammar_from_schema(const json_t *schema, grammar **compiled, keel_error *err);

void grammar_free(grammar *rules);

/* Whether a text that the grammar matches can start with `prefix`. */
keel_status grammar_allows_prefix(const grammar *rules, slice prefix, bool *allows,
                                  keel_error *err);

/* Appends UTF-8 `text` as a literal, with its quotes. */
void gbnf_append_literal(strbuf *gbnf, slice text);

/* A tokenizer's pieces, arranged for matching. Build it once: it is immutable, and any number of
 * threads may share it. `tok` must outlive it. */
typedef struct piece_index piece_index;

keel_status piece_index_create(const tokenizer *tok, piece_index **created, keel_error *err);
void piece_index_free(piece_index *pieces);

typedef struct {
    slice prefix; /* the start of the reply, which is already in the prompt */
} matcher_options;

/* For one sequence, and one thread at a time. It borrows the grammar and the index. */
typedef struct grammar_matcher grammar_matcher;

keel_status grammar_matcher_create(const grammar *rules, const piece_index *pieces,
                                   matcher_options options, grammar_matcher **created,
                                   keel_error *err);
void grammar_matcher_free(grammar_matcher *matcher);

/* Back to the start of a reply, with no failure. */
void grammar_matcher_reset(grammar_matcher *matcher);

/* The tokens that may come next, until the next call on the matcher. End tokens are among them only
 * when the grammar is complete. */
keel_status grammar_matcher_mask(grammar_matcher *matcher, token_mask *allowed, keel_error *err);

/* Moves past a token of the reply. One that is not allowed is a failure. */
void grammar_matcher_accept(grammar_matcher *matcher, token_id token);

/* Whether the reply could end here. */
bool grammar_matcher_is_complete(const grammar_matcher *matcher);

/* Records that none of the allowed tokens can be picked, and returns that failure. */
keel_status grammar_matcher_give_up(grammar_matcher *matcher, keel_error *err);

/* A failure lasts until a reset. This gives it, or KEEL_OK. */
keel_status grammar_matcher_status(const grammar_matcher *matcher, keel_error *err);
