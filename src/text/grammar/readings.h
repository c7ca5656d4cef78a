/* The automaton's sets: readings of a text, and the members that a reading has seen. */
#pragma once

#include "text/grammar/automaton.h"

/* The set for the readings in `list`, which it empties. Readings that differ only in their counts,
 * or only in their frames, become one. That keeps an ambiguous repeat, such as (\S+\s*){1,500},
 * from having a reading for each count and for each place where a word could have started. */
set_id automaton_intern(automaton *a, item_list *list);

/* A state that takes the same texts of up to `horizon` characters, in which the counts that those
 * cannot use up are endless. It stays the same from token to token, so its moves are soon known. */
set_id automaton_blur(automaton *a, set_id state, uint32_t horizon);

/* Gives a set its traits, and no known moves. */
void automaton_start_set(automaton *a, set_id id);

bool members_has(const automaton *a, set_id seen, uint32_t member);
set_id members_with(automaton *a, set_id seen, uint32_t member);
uint32_t members_count_required(automaton *a, set_id seen);

/* Whether the chain of splits at `choices` has a member that can still be written. */
bool members_remain(automaton *a, set_id seen, uint32_t choices);
