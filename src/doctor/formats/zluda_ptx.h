/* The PTX instructions that ZLUDA cannot translate. */
#pragma once

#include "doctor/formats/gpu_code.h"

/* When ZLUDA's source was read for the table. */
#define ZLUDA_TABLE_DATE "2026-08-19"

/* The matrix instructions that a build of ZLUDA has, as words, from its library's bytes. The list
 * starts with "activemask", which every build has; it is empty if the library does not say, and
 * then the table holds. */
void zluda_matrix_forms(slice library, char *forms, size_t capacity);

/* `instruction` is an opcode with its modifiers, such as "movmatrix.sync.aligned.m8n8.trans.b16".
 */
bool zluda_lacks(slice instruction, const char *forms);

typedef struct {
    char instructions[1024]; /* as words; as many as fit */
    size_t bundles;          /* how many fat binaries have no PTX that is free of them */
} zluda_gaps;

/* Adds the instructions in `ptx` that ZLUDA lacks to `list`. Returns how often they occur. */
size_t zluda_scan_ptx(slice ptx, const char *forms, char *list, size_t capacity);

keel_status zluda_scan_fatbins(slice bytes, const char *forms, zluda_gaps *gaps, keel_error *err);
