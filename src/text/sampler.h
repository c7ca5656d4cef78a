/* Picks the next token from a model's logits. A logit bias and a grammar come first, and then the
 * steps, in any order. */
#pragma once

#include "base/error.h"
#include "text/grammar.h"

typedef struct {
    token_id token;
    float bias; /* added to the logit; -INFINITY bans the token */
} logit_bias;

/* In llama.cpp's usual order, which lacks the last. */
typedef enum {
    STEP_PENALTIES,
    STEP_DRY,
    STEP_TOP_N_SIGMA,
    STEP_TOP_K,
    STEP_TYPICAL,
    STEP_TOP_P,
    STEP_MIN_P,
    STEP_XTC,
    STEP_TEMPERATURE,
    STEP_INFILL,
    STEP_COUNT
} sampler_step;

enum { MAX_SAMPLER_STEPS = 32, MAX_DRY_WINDOW = 1 << 20 };

/* {0} is the usual order. */
typedef struct {
    bool is_given;
    uint8_t count, steps[MAX_SAMPLER_STEPS];
} sampler_order;

typedef struct {
    float multiplier; /* 0 is off */
    float base;       /* under 1 is off */
    int32_t allowed_length;
    int32_t last_n;      /* 0 is off, and -1 is all, up to MAX_DRY_WINDOW */
    char breakers[1024]; /* strings, each with its NUL, and then an empty one */
} dry_options;

/* {0} is none. The marks are not copied. */
typedef struct {
    const char *open, *close; /* of a think block */
    const char *last_close;   /* forced in place of `close`, if the model starts to reason again */
    bool is_open;             /* at the start of the reply */
    bool reopens;             /* a block may start anywhere, and not only at the start */
    size_t tokens;            /* for all blocks together */
    slice message;            /* is forced before `close` */
} reasoning_budget;

typedef struct {
    float temperature;     /* <= 0 is greedy */
    int32_t top_k;         /* <= 0 is off */
    float top_p;           /* 1 is off */
    float min_p;           /* 0 is off */
    float typical_p;       /* 1 and 0 are off */
    float top_n_sigma;     /* <= 0 is off */
    float xtc_probability; /* 0 is off */
    float xtc_threshold;   /* over 0.5 is off */
    float dynatemp_range;  /* <= 0 is off */
    float dynatemp_exponent;
    dry_options dry;
    sampler_order order;
    int32_t repeat_last_n;   /* how many tokens the penalties see: 0 is none, -1 is all */
    float repeat_penalty;    /* 1 is off */
    float frequency_penalty; /* 0 is off */
    float presence_penalty;  /* 0 is off */
    uint64_t seed;           /* used as given: for a random seed, the caller picks one */
    const logit_bias *biases;
    size_t bias_count;
    const token_id *banned; /* each gets a bias of -INFINITY: for ignoring the end tokens */
    size_t banned_count;
    reasoning_budget budget;
    const tokenizer
        *tok; /* for DRY's breakers, infill and the budget; it must outlive the sampler */
} sampler_options;

/* llama.cpp's defaults, with a seed of 0. */
sampler_options sampler_defaults(void);

/* The range checks that need no vocabulary, so that a mistake shows before a model is loaded. */
keel_status sampler_check(const sampler_options *options, keel_error *err);

/* The steps that the options turn on, in their order. */
sampler_order sampler_active_steps(const sampler_options *options);

/* For one sequence, and one thread at a time. */
typedef struct sampler sampler;

/* Checks and copies the options, with their arrays. */
keel_status sampler_create(const sampler_options *options, size_t vocab_size, sampler **created,
                           keel_error *err);
void sampler_free(sampler *chooser);

/* Records a token of the prompt or the reply, for the penalties. Ignores one that is not in the
 * vocabulary. The reply starts at the first pick. */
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
