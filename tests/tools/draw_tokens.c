/* draw_tokens COUNT TEMPERATURE TOP_K TOP_P MIN_P LAST_N REPEAT FREQUENCY PRESENCE [ACCEPTED...]
 * reads f32 logits from standard input, and prints COUNT tokens drawn from them. */
#include <stdio.h>
#include <stdlib.h>

#include "os/file.h"
#include "text/sampler.h"

enum { FIRST_ACCEPTED = 10 };

static int32_t integer(const char *text) {
    return (int32_t)strtol(text, NULL, 10);
}

int main(int argc, char **argv) {
    if (argc < FIRST_ACCEPTED) return 2;
    sampler_options options = {.temperature = strtof(argv[2], NULL),
                               .top_k = integer(argv[3]),
                               .top_p = strtof(argv[4], NULL),
                               .min_p = strtof(argv[5], NULL),
                               .repeat_last_n = integer(argv[6]),
                               .repeat_penalty = strtof(argv[7], NULL),
                               .frequency_penalty = strtof(argv[8], NULL),
                               .presence_penalty = strtof(argv[9], NULL)};
    keel_error err;
    strbuf logits = {0};
    sampler *chooser = NULL;
    bool failed = file_read("/dev/stdin", GIB, &logits, &err) ||
                  sampler_create(&options, logits.size / sizeof(float), &chooser, &err);
    for (int i = FIRST_ACCEPTED; i < argc && !failed; i++)
        sampler_accept(chooser, integer(argv[i]));
    for (int32_t left = integer(argv[1]); left > 0 && !failed; left--) {
        token_id token;
        failed = sampler_sample(chooser, (const float *)logits.data, &token, &err);
        if (!failed) printf("%d\n", token);
    }
    if (failed) fprintf(stderr, "%s\n", err.cause);
    sampler_free(chooser);
    strbuf_free(&logits);
    return failed;
}
