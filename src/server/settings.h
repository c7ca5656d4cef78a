/* The fields that every route for generation has. */
#pragma once

#include "generate/request.h"
#include "text/fields.h"

enum { MAX_TOP_TOKENS = 100, MAX_CHOICES = 128 };

/* It borrows from the request's body. */
typedef struct {
    completion_request request;
    logit_bias *biases;
    size_t bias_capacity, bias_text_size;
    bool stream, timings_per_token, include_usage, reports_progress;
} generation_settings;

/* Start from {0}, and free it even after a failure. A bad field may show only in fields_finish. */
keel_status settings_read(generation_settings *s, fields *f, const tokenizer *vocab,
                          keel_error *err);
void settings_free(generation_settings *s);

/* In place of any that were read before, if the field is there. */
void settings_read_stops(completion_request *r, fields *f, const char *name);

/* The fields logprobs and top_logprobs. */
void settings_read_logprobs(completion_request *r, fields *f);

/* As llama-server's generation_settings. NULL if out of memory. */
json_t *settings_json(const generation_settings *s);

/* The samplers' settings, as a request's fields. NULL if out of memory. */
json_t *sampling_json(const sampler_options *options);
