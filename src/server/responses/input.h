/* The input of a request to OpenAI's Responses: its items, and the messages that they make. */
#pragma once

#include "server/call.h"

/* Those of previous_response_id and then its own, with each reference replaced by its item. The
 * call keeps the array. */
keel_status responses_gather_items(call *c, json_t **items, keel_error *err);

/* With the instructions first. NULL if out of memory; a bad item shows in the fields. */
json_t *responses_messages(fields *f, const json_t *items);

/* Responds with 404 for a response that the store lacks, and fails. */
keel_status refuse_response_id(call *c, slice id, keel_error *err);
