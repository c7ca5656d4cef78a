#pragma once

#include "base/common.h"

typedef int32_t token_id;

enum { NO_TOKEN = -1 };

/* Start from {0}. */
typedef struct {
    token_id *ids;
    size_t count, capacity;
} token_list;

/* False if out of memory. */
bool token_list_append(token_list *list, const token_id *ids, size_t count);
void token_list_free(token_list *list);
