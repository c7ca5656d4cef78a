/* Gathers a model's chat templates from the places where transformers has kept them. */
#pragma once

#include "gguf/writer.h"
#include "hub/convert/folder.h"

#define TEMPLATE_FILE "chat_template.jinja"
#define TOOL_TEMPLATE_FILE "additional_chat_templates/tool_use.jinja"
#define TEMPLATE_JSON_FILE "chat_template.json"

/* `settings` is tokenizer_config.json, or NULL. */
keel_status chat_templates_convert(const char *folder, const json_t *settings, gguf_writer *writer,
                                   keel_error *err);
