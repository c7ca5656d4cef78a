/* draw_tokens COUNT [FIELD=VALUE...] [ACCEPTED...] reads f32 logits from standard input, and prints
 * COUNT tokens drawn from them. The fields are a request's, `samplers` as names with ';' between
 * them, `breaker` for each of DRY's, and `model` for the vocabulary. */
#include <stdio.h>
#include <stdlib.h>

#include "os/file.h"
#include "text/sampler_settings.h"

static keel_status load_vocabulary(const char *path, tokenizer **tok, keel_error *err) {
    gguf_file *file;
    TRY(gguf_open(path, &file, err));
    keel_status status = tokenizer_load(file, tok, err);
    gguf_close(file);
    return status;
}

static keel_status set_field(sampler_options *options, const char *word, tokenizer **tok,
                             keel_error *err) {
    slice name = {word, strcspn(word, "=")};
    const char *value = word + name.size + 1;
    if (slice_is(name, "model")) return load_vocabulary(value, tok, err);
    if (slice_is(name, "samplers") && sampler_order_add_names(&options->order, slice_of(value)))
        return KEEL_OK;
    if (slice_is(name, "breaker") && dry_add_breaker(&options->dry, slice_of(value)))
        return KEEL_OK;
    for (size_t i = 0; i < sampler_setting_count; i++) {
        if (!slice_is(name, sampler_settings[i].field)) continue;
        sampler_set(options, &sampler_settings[i], strtod(value, NULL));
        return KEEL_OK;
    }
    return FAIL(err, KEEL_ERROR_ARGUMENT, "", "cannot set %s", word);
}

int main(int argc, char **argv) {
    if (argc < 2) return 2;
    sampler_options options = sampler_defaults();
    keel_error err;
    strbuf logits = {0};
    tokenizer *tok = NULL;
    sampler *chooser = NULL;
    bool failed = file_read("/dev/stdin", GIB, &logits, &err);
    int at = 2;
    for (; at < argc && strchr(argv[at], '=') && !failed; at++)
        failed = set_field(&options, argv[at], &tok, &err);
    options.tok = tok;
    failed = failed || sampler_create(&options, logits.size / sizeof(float), &chooser, &err);
    for (; at < argc && !failed; at++)
        sampler_accept(chooser, (token_id)strtol(argv[at], NULL, 10));
    for (long left = strtol(argv[1], NULL, 10); left > 0 && !failed; left--) {
        token_id token;
        failed = sampler_sample(chooser, (const float *)logits.data, &token, &err);
        if (!failed) printf("%d\n", token);
    }
    if (failed) fprintf(stderr, "%s\n", err.cause);
    sampler_free(chooser);
    tokenizer_free(tok);
    strbuf_free(&logits);
    return failed;
}
