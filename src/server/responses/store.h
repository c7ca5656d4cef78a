/* The latest responses, for previous_response_id. They are kept in memory only, and each API key
 * sees only its own. Any thread may use the store. */
#pragma once

#include "base/json_parse.h"

enum { STORE_MAX_BYTES = 64 << 20, STORE_MAX_RESPONSES = 4096 };

typedef enum {
    PART_INPUT,  /* the array of all the items that led to it */
    PART_OUTPUT, /* its own items */
    PART_REST,   /* the response, less its output */
    PART_COUNT
} response_part;

typedef struct response_store response_store;

keel_status store_create(response_store **created, keel_error *err);
void store_free(response_store *store); /* NULL does nothing */

/* When the store is full, the key that has most in it loses its oldest. False if out of memory. */
bool store_put(response_store *store, uint32_t client, const char *id,
               const json_t *const parts[PART_COUNT]);

/* `value` is NULL if there is no such response. A request's reads share one budget, since a short
 * request can name many long responses. */
keel_status store_get(response_store *store, uint32_t client, slice id, response_part part,
                      json_budget *budget, json_t **value, keel_error *err);

/* False if there is no such response. */
bool store_delete(response_store *store, uint32_t client, slice id);
