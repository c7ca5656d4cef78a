/* The fields that every route for generation has. */
#pragma once

#include "text/fields.h"
#include "text/sampler.h"
#include "text/tokenizer.h"

enum { MAX_STOPS = 64, MAX_STOP_SIZE = 1024, MAX_TOP_TOKENS = 100, MAX_CHOICES = 128 };

/* It borrows from the request's body. */
typedef struct {
    sampler_options sampling;
    logit_bias *biases;
    size_t bias_capacity, bias_text_size;
    int64_t max_tokens; /* negative for no limit */
    size_t choices;     /* for each prompt */
    slice stops[MAX_STOPS];
    size_t stop_count;
    size_t logprob_count; /* as in job_order */
    bool ignore_eos, stream, cache_prompt, timings_per_token, include_usage;
    /* At most one of these two. */
    slice gbnf;
    bool json;
    const json_t *schema; /* for `json`; NULL is any object */
} generation_settings;

/* Start from {0}, and free it even after a failure. A bad field may show only in fields_finish. */
keel_status settings_read(generation_settings *s, fields *f, const tokenizer *vocab,
                          keel_error *err);
void settings_free(generation_settings *s);

/* As llama-server's generation_settings. NULL if out of memory. */
json_t *settings_json(const generation_settings *s);
