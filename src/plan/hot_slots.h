/* Which experts of one layer a GPU holds, and which it should. It uses no clock, so the same tokens
 * always give the same choices. */
#pragma once

#include "base/common.h"

enum { NO_EXPERT = -1, NO_SLOT = -1 };

typedef struct {
    size_t count, experts;
    int32_t *held;  /* each slot's expert, or NO_EXPERT */
    uint32_t *uses; /* of each expert; old ones count for less */
    size_t tokens;  /* since those were last halved */
} hot_slots;

/* Slot i starts with expert i. False if out of memory; free it even then. */
bool hot_slots_init(hot_slots *slots, size_t count, size_t experts);
void hot_slots_free(hot_slots *slots);

int32_t hot_slot_of(const hot_slots *slots, int32_t expert);

/* `ids` has each token's choices, all in range. */
void hot_slots_count(hot_slots *slots, const int32_t *ids, size_t tokens, size_t choices);

/* False unless some expert is used so much more than a held one that it should take that slot. */
bool hot_slots_propose(const hot_slots *slots, int32_t *slot, int32_t *expert);
