/* The response of OpenAI's Responses, whole or as events. */
#pragma once

#include "server/generation.h"

#define RESPONSE_PREFIX "resp_"

/* The generation's state. It owns the values. */
typedef struct {
    json_t *origins; /* see responses_read_tools */
    json_t *input;   /* the items to store with it, or NULL if it is not to be stored */
    struct response_store *store;
    bool as_summary; /* clients that ask for a summary of the reasoning show nothing else */
    size_t events;
} responses_state;

extern const dialect responses_dialect;
