/* One of ACE-Step's two Qwen3 files: the language model, or the text encoder. */
#pragma once

#include "music/acestep/request.h"
#include "music/language.h"
#include "text/tokenizer.h"

typedef struct {
    language_model *model;
    tokenizer *tok;
} ace_qwen;

/* The model must know the ids below `tokens`. Start from {0}, and close it even after a failure. */
keel_status ace_qwen_open(const gguf_file *file, size_t tokens, ace_qwen *qwen, keel_error *err);
void ace_qwen_close(ace_qwen *qwen);

/* Refuses a caption, lyrics or negative prompt of too many tokens. */
keel_status ace_check_lengths(const ace_qwen *qwen, const ace_request *request, keel_error *err);
