/* AMD's GPU targets: their names, and whose code runs on which chip. */
#pragma once

#include "base/strings.h"

typedef struct {
    uint8_t major, minor, stepping; /* all zero if unknown */
} gfx_version;

static inline bool gfx_equal(gfx_version a, gfx_version b) {
    return a.major == b.major && a.minor == b.minor && a.stepping == b.stepping;
}

typedef struct {
    char text[16];
} gfx_text;

gfx_text gfx_name(gfx_version version);          /* "gfx90c" */
gfx_text gfx_override_text(gfx_version version); /* "9.0.12" */

/* "gfx90c", with no features after it. A generic target is not a version. */
bool gfx_parse_name(slice name, gfx_version *version);

/* A value of HSA_OVERRIDE_GFX_VERSION. False where ROCm refuses it, and so loses every GPU. */
bool gfx_parse_override(const char *value, gfx_version *version);

/* Whether it is in keel's table of chips. Newer ones may exist. */
bool gfx_is_known(gfx_version version);
bool gfx_known_at(size_t index, gfx_version *chip); /* false past the table's end */

/* The generic target that covers the chip, such as "gfx10-3-generic", or NULL. */
const char *gfx_generic_name(gfx_version chip);

/* Whether a target id for the chip can name that feature. */
bool gfx_has_xnack(gfx_version chip);
bool gfx_has_sramecc(gfx_version chip);

typedef enum { GFX_SAFE, GFX_RISKY, GFX_UNSAFE } gfx_safety;

/* What happens when an override makes `chip` run code built for `code`. Unless `why` is NULL, it
 * gets a clause such as "the code may need more registers than the chip has". */
gfx_safety gfx_safety_on(gfx_version code, gfx_version chip, const char **why);

/* Other targets that are safe on `chip`, the most widely shipped first. False past the last. */
bool gfx_safe_override(gfx_version chip, size_t index, gfx_version *target);
