/* Draws a code from logits, with guidance. */
#pragma once

#include "base/random.h"
#include "text/shortlist.h"

/* A logit that is never drawn. */
#define BARRED (-1e30f)

typedef struct {
    float guidance; /* at 1, the logits have no second row */
    size_t top_k;
    rng random;
    shortlist list; /* the caller gives it room for a row */
} code_drawer;

/* The semantic codes are cut to the top k before guidance, and the others after it. */
typedef enum { CUT_THEN_GUIDE, GUIDE_THEN_CUT } draw_order;

/* `logits` are finite: a row of `count` given the prompt, then one without it. They may be changed.
 * It takes one random number, and lays the candidates along it in the order of their codes. */
int32_t draw_code(code_drawer *drawer, float *logits, size_t count, draw_order order);

static inline float guided(float with, float without, float guidance) {
    return without + (with - without) * guidance;
}
