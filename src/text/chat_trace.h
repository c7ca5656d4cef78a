/* Finds what a template leaves out of a conversation. It is given a copy in which a numbered tag
 * stands for each text and each tool call, and its output is searched for the tags. */
#pragma once

#include <jansson.h>

#include "base/strings.h"

typedef enum { ITEM_CONTENT, ITEM_CALL, ITEM_TEXT_BESIDE_CALLS } traced_kind;

typedef struct {
    size_t message;
    traced_kind kind;
    bool is_shown;
} traced_item;

/* Start from {0}, and close it even after a failure. */
typedef struct {
    json_t *messages; /* the copy */
    traced_item *items;
    size_t count, capacity;
} chat_trace;

/* `messages` are prepared ones. False if out of memory. */
bool chat_trace_open(chat_trace *trace, const json_t *messages);
void chat_trace_close(chat_trace *trace);

/* The first item that a rendering of the copy lacks, or NULL. Text beside calls comes last. */
const traced_item *chat_trace_find_missing(chat_trace *trace, const char *rendered);
