/* Says why a GPU program will fail on a machine, and how to fix that. It changes nothing, and runs
 * nothing but the probe. */
#pragma once

#include <jansson.h>

#include "base/strbuf.h"
#include "device/devices.h"

/* Each path may be NULL. */
typedef struct {
    const char *program; /* or a library, or a folder */
    const char *log;     /* "-" is standard input */
    const char *root;    /* a folder that stands for "/", or a saved host */
    const char *save;
    device_request probe;
    bool force; /* `save` may replace a file that is no input */
} doctor_request;

typedef struct diagnosis diagnosis;

/* What is wrong with the machine or the program is a finding, not a failure. */
keel_status diagnose(const doctor_request *request, diagnosis **made, keel_error *err);
void diagnosis_free(diagnosis *d); /* NULL does nothing */

bool diagnosis_has_errors(const diagnosis *d);

/* For people, with nothing in it that drives a terminal; and as docs/reference/doctor-rules.md
 * describes. */
void diagnosis_to_text(const diagnosis *d, strbuf *text);
json_t *diagnosis_to_json(const diagnosis *d);
