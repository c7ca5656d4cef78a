/* What the diffusion transformer is asked to do, and to which part of a recording. */
#pragma once

#include "music/acestep/config.h"
#include "text/fields.h"

typedef enum {
    ACE_TEXT2MUSIC,
    ACE_COVER,
    ACE_COVER_NOFSQ,
    ACE_REPAINT,
    ACE_LEGO,
    ACE_EXTRACT,
    ACE_COMPLETE,
    ACE_TASK_COUNT
} ace_task_kind;

enum { ACE_MAX_TRACK_BYTES = 128 };

typedef struct {
    ace_task_kind kind;
    char instruction[2 * ACE_MAX_TRACK_BYTES]; /* for the text encoder, when there is a sketch */
    bool has_span;
    double start, end; /* of the span, in seconds; an end below zero is left to the start */
} ace_task;

void ace_task_read(fields *f, ace_task *task);
const char *ace_task_name(ace_task_kind kind);

static inline bool ace_task_is_on_tracks(const ace_task *task) {
    return task->kind >= ACE_LEGO;
}

/* Refuses a task that this transformer was not trained for. */
keel_status ace_task_check_model(const ace_task *task, const ace_config *config, keel_error *err);

/* The song that a task makes of its source, which a span may extend at either end. */
typedef struct {
    size_t frames, samples; /* the last frame may be cut short */
    size_t lead;            /* frames before the source */
    ace_span span;          /* that is made anew */
} ace_canvas;

keel_status ace_task_canvas(const ace_task *task, size_t source_samples, uint32_t sample_rate,
                            size_t frame_samples, ace_canvas *canvas, keel_error *err);
