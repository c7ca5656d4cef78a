/* A request for a job, on its way in: JSON, or a form whose files go to the disk as they arrive. */
#pragma once

#include "os/private_file.h"
#include "server/call.h"
#include "server/music/studio.h"

enum { MAX_REQUESTS = 9 }; /* in an array */

typedef struct {
    task *t;                   /* NULL once the queue has it */
    strbuf request, file_name; /* the latter is that of the part "audio" */
    private_file files[INPUTS];
    keel_error failure;
} submission;

/* Call it before the body is read. It responds if it fails. The exchange owns the submission, which
 * http_form_user gives. */
void submission_begin(const studio *s, exchange *x);

/* Once the body is in. Sets the task's `requests`, of which there may be `most`, and its `inputs`.
 */
keel_status submission_read(call *c, size_t most, submission **read, keel_error *err);

/* Replaces the task's `requests`. */
keel_status read_requests(task *t, slice text, size_t most, keel_error *err);

/* The folder of the caller's takes. */
path_text takes_of_caller(const call *c);
