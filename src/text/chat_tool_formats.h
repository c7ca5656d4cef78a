/* Jinja for the families that call tools. */
#pragma once

#include "base/strings.h"

/* Built-in templates, for files that have none, as many of Ollama's. */
extern const char gemma4_template[], glm4_template[], gpt_oss_template[], lfm2_template[],
    mistral3_template[], qwen35_template[];

static inline bool source_mentions(slice source, const char *text) {
    return memmem(source.data, source.size, text, strlen(text)) != NULL;
}

/* Some published templates leave it to the caller to write tools or calls into the messages. This
 * is the Jinja that does so, to go before `source` on its first line; or "". */
const char *chat_preamble_for(slice source);
