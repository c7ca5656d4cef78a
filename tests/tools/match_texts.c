/* match_texts FILE reads a JSON list of jobs from standard input, and prints a line of JSON for
 * each. A job has "gbnf" or "schema", "texts" to judge, and a count of "samples" to generate from
 * random logits. The line has "error", or else "accepted" and the "samples" that ended. */
#include <stdio.h>

#include "base/alloc.h"
#include "base/random.h"
#include "text/sampler.h"

enum { LONGEST_SAMPLE = 400 };

typedef struct {
    tokenizer *tok;
    piece_index *pieces;
    sampler *chooser;
    float *logits;
    rng random;
    grammar *rules;
    grammar_matcher *matcher;
    token_list tokens;
    keel_error err;
} judge;

static slice text_of(const json_t *string) {
    return (slice){json_string_value(string), json_string_length(string)};
}

static keel_status judge_text(judge *j, slice text, json_t *verdicts) {
    j->tokens.count = 0;
    TRY(tokenizer_encode(j->tok, text, (encode_options){0}, &j->tokens, &j->err));
    grammar_matcher_reset(j->matcher);
    for (size_t i = 0; i < j->tokens.count; i++)
        grammar_matcher_accept(j->matcher, j->tokens.ids[i]);
    json_array_append_new(verdicts, json_boolean(grammar_matcher_is_complete(j->matcher)));
    keel_status status = grammar_matcher_status(j->matcher, &j->err);
    return status == KEEL_ERROR_ARGUMENT ? KEEL_OK : status;
}

/* Tokens that close something are favoured, so that most samples end. */
static void draw_logits(judge *j) {
    for (token_id id = 0; id < (token_id)tokenizer_describe(j->tok)->vocab_size; id++) {
        slice piece = tokenizer_piece(j->tok, id, false);
        bool closes = !piece.size || strchr("\"]}", piece.data[piece.size - 1]);
        j->logits[id] = (float)rng_unit(&j->random) * 3 + (closes ? 1.5f : 0);
    }
}

static keel_status generate(judge *j, json_t *samples) {
    grammar_matcher_reset(j->matcher);
    draw_logits(j);
    token_id ids[LONGEST_SAMPLE];
    for (size_t count = 0; count < LONGEST_SAMPLE; count++) {
        TRY(sampler_sample_matching(j->chooser, j->matcher, j->logits, &ids[count], &j->err));
        grammar_matcher_accept(j->matcher, ids[count]);
        if (!tokenizer_is_end(j->tok, ids[count])) continue;
        strbuf text = {0};
        tokenizer_decode(j->tok, ids, count, false, &text);
        json_t *sample = json_stringn(strbuf_string(&text), text.size);
        strbuf_free(&text);
        if (json_array_append_new(samples, sample) == 0) break;
        return FAIL(&j->err, KEEL_ERROR_INTERNAL, REMEDY_REPORT, "a sample is not UTF-8");
    }
    return KEEL_OK;
}

static keel_status run_job(judge *j, const json_t *job, json_t *result) {
    const json_t *gbnf = json_object_get(job, "gbnf"), *texts = json_object_get(job, "texts");
    TRY(gbnf ? grammar_compile(text_of(gbnf), j->tok, &j->rules, &j->err)
             : grammar_from_schema(json_object_get(job, "schema"), &j->rules, &j->err));
    TRY(grammar_matcher_create(j->rules, j->pieces, (matcher_options){0}, &j->matcher, &j->err));
    for (size_t i = 0; i < json_array_size(texts); i++)
        TRY(judge_text(j, text_of(json_array_get(texts, i)), json_object_get(result, "accepted")));
    for (json_int_t left = json_integer_value(json_object_get(job, "samples")); left > 0; left--)
        TRY(generate(j, json_object_get(result, "samples")));
    return KEEL_OK;
}

static void run_jobs(judge *j, const json_t *jobs) {
    for (size_t i = 0; i < json_array_size(jobs); i++) {
        json_t *result = json_pack("{s[] s[]}", "accepted", "samples");
        j->rules = NULL;
        j->matcher = NULL;
        if (run_job(j, json_array_get(jobs, i), result) != KEEL_OK)
            json_object_set_new(result, "error", json_string(j->err.cause));
        json_dumpf(result, stdout, JSON_ENSURE_ASCII);
        putchar('\n');
        json_decref(result);
        grammar_matcher_free(j->matcher);
        grammar_free(j->rules);
    }
}

int main(int argc, char **argv) {
    if (argc != 2) return 2;
    judge j = {0};
    gguf_file *file = NULL;
    sampler_options options = {.temperature = 1, .top_p = 1, .repeat_penalty = 1};
    bool failed =
        gguf_open(argv[1], &file, &j.err) || tokenizer_load(file, &j.tok, &j.err) ||
        piece_index_create(j.tok, &j.pieces, &j.err) ||
        sampler_create(&options, tokenizer_describe(j.tok)->vocab_size, &j.chooser, &j.err);
    json_t *jobs = json_loadf(stdin, JSON_ALLOW_NUL, NULL);
    j.logits = failed ? NULL : NEW_ARRAY(float, tokenizer_describe(j.tok)->vocab_size);
    if (j.logits) run_jobs(&j, jobs);
    if (failed) fprintf(stderr, "%s\n", j.err.cause);
    failed |= !jobs;
    json_decref(jobs);
    mem_free(j.logits);
    token_list_free(&j.tokens);
    sampler_free(j.chooser);
    piece_index_free(j.pieces);
    tokenizer_free(j.tok);
    gguf_close(file);
    return failed;
}
