/* Shows the progress of work that goes in stages, and the time that each has left. */
#pragma once

#include "base/log.h"
#include "base/strings.h"

/* The stage under way. Start from {0}. */
typedef struct {
    char name[64];
    double start, latest;
    uint64_t done;
} stage_clock;

/* Steps under a new name start a stage, and loading ends one. */
progress_handler progress_of_steps(stage_clock *stage);
progress_handler progress_of_loading(stage_clock *stage);

/* Logs what the stage took, if one is under way. */
void end_stage(stage_clock *stage);

/* "2 min 5 s" */
size_text format_time(double seconds);
