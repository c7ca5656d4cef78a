/* Finds the word that a mistyped one was meant to be. */
#pragma once

#include "base/strings.h"

/* Start from {.typed = word}. */
typedef struct {
    slice typed;
    slice best; /* empty while nothing is near enough */
    size_t cost;
} suggestion;

/* Offers each of `words`, which have spaces between them. Of equals, the first offered stays. */
void suggestion_offer(suggestion *search, const char *words);
