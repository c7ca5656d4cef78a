#include "text/token.h"

#include <string.h>

#include "base/alloc.h"

bool token_list_append(token_list *list, const token_id *ids, size_t count) {
    if (count == 0) return true;
    if (!RESERVE(list->ids, list->capacity, list->count + count)) return false;
    memcpy(list->ids + list->count, ids, count * sizeof *ids);
    list->count += count;
    return true;
}

void token_list_free(token_list *list) {
    mem_free(list->ids);
    *list = (token_list){0};
}
