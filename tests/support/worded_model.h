/* The tiny model with a vocabulary, and a short way to generate from it through keel.h. */
#pragma once

#include "support/unit.h"

#include "gguf/writer.h"

enum { UNKNOWN_TOKEN, BOS_TOKEN, EOS_TOKEN, MAX_ANSWER = 64 };

/* SentencePiece, with "é" only as two byte tokens. Its template is "ROLE:CONTENT</s>" for each
 * message. */
test_path write_worded_model(void);
void add_worded_vocabulary(gguf_writer *writer);

/* A token for each small letter, and enough others for think blocks and Hermes's tool calls. Its
 * template is "ROLE:CONTENT" and the calls for each message, and then "assistant:". */
test_path write_calling_model(void);

typedef struct {
    uint64_t id;
    keel_token tokens[MAX_ANSWER];
    size_t count;
    char text[2 * MAX_ANSWER];
    keel_finish finish;
} answer;

/* Takes events until none is left, into the answers that have their ids. */
keel_status collect(keel_context *context, answer *answers, size_t count, keel_error *err);

/* Submits one request, and collects it. */
answer generate(keel_context *context, keel_request request);

void check_same(const answer *a, const answer *b);
