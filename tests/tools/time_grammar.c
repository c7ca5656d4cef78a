/* time_grammar FILE prints the CPU time of picking a token from random logits over that file's
 * vocabulary, with no grammar and with several. Each reply gets a new matcher, as in the server. */
#include <math.h>
#include <stdio.h>
#include <time.h>

#include "base/alloc.h"
#include "base/random.h"
#include "text/sampler.h"

enum { TOKENS = 600, LONGEST_REPLY = 200 };

static const char records[] =
    "{\"minItems\": 50, \"items\": {\"required\": [\"id\", \"name\", \"kind\", \"at\"], "
    "\"properties\": {\"id\": {\"type\": \"integer\", \"minimum\": 1}, \"name\": {\"maxLength\": "
    "40}, "
    "\"kind\": {\"enum\": [\"cat\", \"dog\"]}, \"at\": {\"format\": \"date-time\"}}}}";

static const char *const schemas[] = {
    NULL,
    "{\"type\": \"string\"}",
    "{\"type\": \"string\", \"maxLength\": 5000}",
    "{\"pattern\": \"^[A-Za-z0-9 ,.]{1,2000}$\"}",
    "{\"pattern\": \"^\\\\S{1,2000}$\"}",
    "{\"pattern\": \"^[a-z0-9_]+@[a-z]+\\\\.com$\"}",
    "{\"type\": \"object\"}",
    records,
    "{\"pattern\": \"^(\\\\S+\\\\s*){1,500}$\"}",
    "{\"pattern\": \"^((\\\\w+ ?){1,50}\\\\.?){20,50}$\"}",
    "{\"uniqueItems\": true, \"minItems\": 50, \"items\": {\"type\": \"integer\"}}",
};

typedef struct {
    tokenizer *tok;
    piece_index *pieces;
    float *logits; /* twice the vocabulary: each token gets another window of them */
    size_t size;
    rng random;
    keel_error err;
} bench;

static double cpu_ms(void) {
    return (double)clock() * 1000 / CLOCKS_PER_SEC;
}

static keel_status generate(bench *b, sampler *chooser, grammar_matcher *matcher, size_t *count,
                            double *worst) {
    token_id token = NO_TOKEN;
    for (size_t i = 0; i < LONGEST_REPLY && !tokenizer_is_end(b->tok, token); i++, ++*count) {
        double start = cpu_ms();
        const float *logits = b->logits + rng_below(&b->random, (uint32_t)b->size);
        TRY(sampler_sample_matching(chooser, matcher, logits, &token, &b->err));
        if (matcher) grammar_matcher_accept(matcher, token);
        *worst = fmax(*worst, cpu_ms() - start);
    }
    return KEEL_OK;
}

static keel_status measure(bench *b, const char *schema, int32_t top_k) {
    sampler_options options = sampler_defaults();
    options.top_k = top_k;
    sampler *chooser = NULL;
    TRY(sampler_create(&options, b->size, &chooser, &b->err));
    json_t *parsed = schema ? json_loads(schema, 0, NULL) : NULL;
    keel_status status = KEEL_OK;
    size_t count = 0;
    double start = cpu_ms(), worst = 0;
    while (count < TOKENS && status == KEEL_OK) {
        grammar *rules = NULL;
        grammar_matcher *matcher = NULL;
        if (parsed) status = grammar_from_schema(parsed, &rules, &b->err);
        if (rules)
            status =
                grammar_matcher_create(rules, b->pieces, (matcher_options){0}, &matcher, &b->err);
        if (status == KEEL_OK) status = generate(b, chooser, matcher, &count, &worst);
        grammar_matcher_free(matcher);
        grammar_free(rules);
    }
    printf("top-k %2d: mean %.3f ms, worst %.2f ms  %.50s\n", top_k,
           (cpu_ms() - start) / (double)count, worst, schema ? schema : "no grammar");
    json_decref(parsed);
    sampler_free(chooser);
    return status;
}

static keel_status measure_all(bench *b) {
    b->size = tokenizer_describe(b->tok)->vocab_size;
    double start = cpu_ms();
    TRY(piece_index_create(b->tok, &b->pieces, &b->err));
    printf("index of %zu tokens: %.0f ms\n", b->size, cpu_ms() - start);
    b->logits = NEW_ARRAY(float, 2 * b->size);
    if (!b->logits) return FAIL_MEMORY(&b->err, "the logits");
    for (size_t i = 0; i < 2 * b->size; i++)
        for (int k = 0; k < 12; k++) b->logits[i] += 2 * (float)rng_unit(&b->random) - 1;
    for (size_t i = 0; i < COUNT_OF(schemas); i++)
        for (int32_t top_k = 40; top_k >= 0; top_k -= 40) TRY(measure(b, schemas[i], top_k));
    return KEEL_OK;
}

int main(int argc, char **argv) {
    if (argc != 2) return 2;
    bench b = {0};
    gguf_file *file = NULL;
    bool failed = gguf_open(argv[1], &file, &b.err) || tokenizer_load(file, &b.tok, &b.err) ||
                  measure_all(&b);
    if (failed) fprintf(stderr, "%s\n", b.err.cause);
    mem_free(b.logits);
    piece_index_free(b.pieces);
    tokenizer_free(b.tok);
    gguf_close(file);
    return failed;
}
