/* The head of an HTTP reply, and what a refusal means to a user. */
#pragma once

#include "hub/settings.h"

/* Starts from {0}. */
typedef struct {
    int code;
    bool is_web_page, is_gated;
    bool has_length, has_range;
    uint64_t length, range_start, range_size;
    bool is_quota_spent; /* by the RateLimit header */
    long quota_reset;    /* seconds from now */
    char message[200];   /* the Hub's own words on an error */
    path_text next;      /* of a paginated listing, or empty */
} http_reply;

/* Takes one line of the head. A status line starts the reply afresh. */
void reply_read_header(http_reply *reply, slice line);

bool reply_is_temporary(const http_reply *reply);

/* Fills `err` for a reply from `host` that is not a success. */
keel_status reply_explain(const http_reply *reply, const hub_settings *settings, const char *host,
                          keel_error *err);
keel_status reply_explain_gate(const hub_settings *settings, keel_error *err);
keel_status reply_explain_web_page(const char *host, keel_error *err);
