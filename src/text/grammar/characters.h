/* Sets of Unicode characters, and what the readers of GBNF and of patterns share. */
#pragma once

#include "base/strbuf.h"

enum { FIRST_SURROGATE = 0xd800, LAST_SURROGATE = 0xdfff, LAST_CHARACTER = 0x10ffff };

typedef struct {
    uint32_t low, high;
} char_range;

/* Start from {0}. A failed allocation is sticky. */
typedef struct {
    char_range *ranges;
    size_t count, capacity;
    bool failed;
} char_set;

void char_set_add(char_set *set, uint32_t low, uint32_t high);

/* Sorts and joins the ranges, takes their complement if asked, and drops the surrogates. */
void char_set_finish(char_set *set, bool complement);

/* For a finished set. */
bool char_set_has(const char_set *set, uint32_t code);

void char_set_free(char_set *set);

/* Each of these moves `text` past what it takes. */
bool take_prefix(slice *text, const char *prefix);
bool take_hex(slice *text, size_t digits, uint32_t *value);
bool take_character(slice *text, uint32_t *code); /* false at the end, and for invalid UTF-8 */
bool take_decimal(slice *text, uint32_t *value);  /* a large one becomes INT32_MAX */
