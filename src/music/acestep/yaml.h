/* As much YAML as the language model's think block needs. */
#pragma once

#include "base/strbuf.h"

/* Appends "key: value\n", quoted and folded as PyYAML did it for the training data. The value's
 * lines are joined first, so nothing in it can pass for another key. */
void ace_yaml_put(strbuf *yaml, const char *key, slice value);

/* Appends a folded value as one line, without its single quotes. */
void ace_yaml_unfold(slice folded, strbuf *value);
