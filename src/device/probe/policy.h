/* Which devices keel uses when the user names none. These functions touch nothing outside. */
#pragma once

#include "device/probe/candidate.h"

bool same_driver(const device_info *a, const device_info *b);

/* Whether two drivers' devices are one card. */
bool same_card(const device_info *a, const device_info *b);

/* Takes candidates in the order of their drivers, puts them in the order of preference, and numbers
 * each back end's from zero. No name depends on a proof. */
void policy_arrange(candidate *all, size_t count);

/* Gives each a verdict. Once the needs among them are met, call it again. It asks for no proof or
 * speed that could not change the choice. */
void policy_judge(candidate *all, size_t count);

/* The other candidate through which this one's card is used, or NULL. */
const candidate *policy_twin(const candidate *all, size_t count, size_t index);

/* By more than the noise of a measurement. Both must have been measured. */
bool is_clearly_faster(device_speed a, device_speed b);

/* Whether its next variant must be timed beside the one that has passed. */
bool has_rival_variant(const candidate *c);
