/* Tells the user what the probe found. */
#pragma once

#include "device/probe/survey.h"

/* Why a judged candidate has its verdict. The remedy is empty unless something failed. */
void explain_verdict(const survey *s, const candidate *c, keel_error *why);

/* Warns that a candidate has failed, or that its faster kernels have. Otherwise it says nothing. */
void warn_of_failure(const survey *s, const candidate *c);

/* Why the automatic choice has no GPU, as an error. */
void explain_no_gpu(const survey *s, keel_error *err);

/* The same for a run that goes on with the CPU. It says nothing on a machine with no GPU. */
void mention_no_gpu(const survey *s);
