/* A keel_request, as generate/ takes it. */
#pragma once

#include "api/chat.h"
#include "generate/request.h"

/* Start from {0}, and close it even after a failure. It must not move. The stop strings are copied,
 * and the rest of `wanted` borrows from the caller of keel_submit. */
typedef struct {
    completion_request wanted;
    token_list prompt;
    prompt_bound bound;
    chat_parts chat;
    json_t *schema, *tool_choice;
    strbuf stops; /* each with its NUL */
} request_parts;

keel_status request_parts_read(request_parts *parts, const keel_model *m, const keel_request *given,
                               size_t context, keel_error *err);
void request_parts_close(request_parts *parts);
