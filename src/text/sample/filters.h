/* The samplers that work on a list of candidates. Each leaves at least one, in no order. */
#pragma once

#include "text/shortlist.h"
#include "text/tokenizer.h"

float best_logit(const shortlist *list);

/* Sets each weight to exp(logit - best), and returns their sum. */
double weigh(shortlist *list, float best);

/* The logit of a token whose weight is `least_weight`. */
float floor_for(float best, double least_weight);

float clamp_finite(double value);

void filter_top_k(shortlist *list, size_t count);
void filter_top_p(shortlist *list, double mass);
void filter_min_p(shortlist *list, double share);

/* Keeps the tokens within so many standard deviations of the best logit. */
void filter_top_n_sigma(shortlist *list, double deviations);

/* Keeps the tokens whose surprise is nearest to the entropy, until they pass `mass`. `logits` has
 * room for the whole vocabulary. */
void filter_typical(shortlist *list, double mass, float *logits);

/* Of the tokens whose probability reaches `threshold`, keeps only the least likely. */
void filter_xtc(shortlist *list, double threshold);

/* For filling in code: keeps only likely tokens, and prefers to end. False, with the best tokens
 * still listed, if none is likely enough: the text should then end. */
bool filter_infill(shortlist *list, const tokenizer *tok);

/* From 0 for a sure token to 1 for equal odds. */
double relative_entropy(shortlist *list);
