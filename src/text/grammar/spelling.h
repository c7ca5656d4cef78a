/* Writes GBNF for the characters of a JSON string. Each has one spelling: the shortest. */
#pragma once

#include "text/grammar/characters.h"

/* One item that matches any character of a finished set. */
void spell_json_set(strbuf *gbnf, const char_set *set);

/* The same for characters that are written as they are. */
void spell_bare_set(strbuf *gbnf, const char_set *set);

/* The same between single quotes, less those that would need an escape there. */
void spell_single_quoted_set(strbuf *gbnf, const char_set *set);

typedef void set_speller(strbuf *gbnf, const char_set *set);

/* One literal for UTF-8 text, with no JSON quotes around it. */
void spell_json_text(strbuf *gbnf, slice text);

/* {least,most} */
void spell_counts(strbuf *gbnf, uint32_t least, uint32_t most);
