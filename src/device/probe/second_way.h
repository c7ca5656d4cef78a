/* A second try for a driver that its back end can start in two ways; see driver_info. A process
 * starts a driver once, so all its devices take the same way. The errors are those of jobs_run. */
#pragma once

#include "device/probe/jobs.h"
#include "device/probe/survey.h"

/* If `listing` found no device and the second way finds some, it becomes the second way's. */
keel_status second_way_list(const survey *s, probe_job *listing, keel_error *err);

/* `failed` has just failed with that variant. If it passes in the second way, and no device of its
 * driver is lost by that, it is marked as passed and the others as unproven. Names stay. */
keel_status second_way_prove(survey *s, candidate *failed, int variant, keel_error *err);
