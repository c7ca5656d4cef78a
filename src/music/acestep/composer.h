/* ACE-Step's first stage: the language model completes the request, and writes its audio codes. */
#pragma once

#include "music/acestep/qwen.h"

/* Checks the stage's memory. */
keel_status ace_composer_plan(const ace_qwen *qwen, const music_job *job,
                              const ace_request *request, keel_error *err);

/* Loads the model, fills in each song's brief and codes, and unloads it. */
keel_status ace_compose(const ace_qwen *qwen, const music_job *job, ace_request *songs,
                        keel_error *err);
