/* The built-in chat templates, under llama.cpp's names for them. */
#pragma once

#include "base/strbuf.h"
#include "text/tokenizer.h"

/* Its Jinja source, or NULL if there is none of that name. */
const char *chat_format_source(slice name);

/* Appends their names, with commas between them. */
void chat_format_names(strbuf *names);

/* The name of the one that suits a vocabulary's turn tokens and a general.architecture. */
const char *chat_format_for(const tokenizer *tok, slice architecture);
