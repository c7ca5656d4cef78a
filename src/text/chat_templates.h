/* The Jinja files in templates/, which the build embeds. */
#pragma once

#include "base/strings.h"

/* For files that have no template, as many of Ollama's. */
extern const char gemma4_template[], glm4_template[], gpt_oss_template[], lfm2_template[],
    mistral3_template[], qwen35_template[];

/* To go before a template that leaves it to the caller to write tools or calls into the messages.
 */
extern const char adapt_lfm2_template[], adapt_deepseek3_template[], adapt_deepseek31_template[];

static inline bool source_mentions(slice source, const char *text) {
    return memmem(source.data, source.size, text, strlen(text)) != NULL;
}
