/* Picks the next token from a model's logits. The steps, in llama.cpp's order: logit bias,
 * penalties, top-k, top-p, min-p, temperature. */
#pragma once

#include "base/error.h"
#include "text/grammar.h"

typedef struct {
    token_id token;
    float bias; /* added to the logit; -INFINITY bans the token */
} logit_bias;

typedef struct {
    float temperature;       /* <= 0 is greedy */
    int32_t top_k;           /* <= 0 is off */
    float top_p;             /* 1 is off */
    float min_p;             /* 0 is off */
    int32_t repeat_last_n;   /* how many tokens the penalties see: 0 is none, -1 is all */
    float repeat_penalty;    /* 1 is off */
    float frequency_penalty; /* 0 is off */
    float presence_penalty;  /* 0 is off */
    uint64_t seed;           /* used as given: for a random seed, the caller picks one */
    const logit_bias *biases;
    size_t bias_count;
    const token_id *banned; /* each gets a bias of -INFINITY: for ignoring the end tokens */
    size_t banned_count;
} sampler_options;

/* llama.cpp's defaults, with a seed of 0. */
sampler_options sampler_defaults(void);

/* The range checks that need no vocabulary, so that a mistake shows before a model is loaded. */
keel_status sampler_check(const sampler_options *options, keel_error *err);

/* For one sequence, and one thread at a time. */
typedef struct sampler sampler;

/* Checks and copies the options, with their arrays. */
keel_status sampler_create(const sampler_options *options, size_t vocab_size, sampler **created,
                           keel_error *err);
void sampler_free(sampler *chooser);

/* Records a token of the prompt or the reply, for the penalties. Ignores one that is not in the
 * vocabulary. */
void sampler_accept(sampler *chooser, token_id token);

/* Forgets the accepted tokens. The random numbers go on. */
void sampler_forget(sampler *chooser);

/* Picks from `vocab_size` logits, without accepting the token. Allocates nothing. A NaN or an
 * infinity among the logits is KEEL_ERROR_NUMERIC. */
keel_status sampler_sample(sampler *chooser, const float *logits, token_id *token, keel_error *err);

/* The same, as if the tokens that `matcher` rules out were banned. With NULL it rules out none. The
 * matcher may allocate, and does not accept the token. Any failure but KEEL_ERROR_NUMERIC is kept
 * as the matcher's. */
keel_status sampler_sample_matching(sampler *chooser, grammar_matcher *matcher, const float *logits,
                                    token_id *token, keel_error *err);
