#include "backend/hip/override.h"

#include <stdio.h>
#include <stdlib.h>

#include "os/environment.h"

static bool is_override(const char *entry) {
    size_t size = strlen(AMD_OVERRIDE);
    return strncmp(entry, AMD_OVERRIDE, size) == 0 && (entry[size] == '=' || entry[size] == '_') &&
           strchr(entry, '=');
}

static override_case case_of(const amd_gpu *gpu) {
    override_case found = {.given = amd_override_for(gpu, NULL, NULL), .chip = gpu->chip};
    gfx_safety safety = gfx_safety_on(found.given.presented, gpu->chip, NULL);
    found.standing = !found.given.value         ? OVERRIDE_ABSENT
                     : found.given.is_malformed ? OVERRIDE_MALFORMED
                     : !gpu->chip.major         ? OVERRIDE_UNCHECKED
                     : safety == GFX_UNSAFE     ? OVERRIDE_UNSAFE
                     : safety == GFX_RISKY      ? OVERRIDE_RISKY
                                                : OVERRIDE_SOUND;
    return found;
}

/* For a variable that no GPU is known to read. */
static override_case case_of_entry(const char *entry, bool gpus_are_known) {
    override_case found = {.given.value = strchr(entry, '=') + 1};
    snprintf(found.given.variable, sizeof found.given.variable, "%.*s", (int)strcspn(entry, "="),
             entry);
    found.given.is_malformed = !gfx_parse_override(found.given.value, &found.given.presented);
    found.standing = gpus_are_known             ? OVERRIDE_IDLE
                     : found.given.is_malformed ? OVERRIDE_MALFORMED
                                                : OVERRIDE_UNCHECKED;
    return found;
}

static void keep_graver(override_case *gravest, override_case other) {
    if (other.standing > gravest->standing) *gravest = other;
}

override_case override_gravest(const amd_topology *topology) {
    override_case gravest = {0};
    bool gpus_are_known = false;
    for (const amd_gpu *gpu = topology->gpus; gpu < topology->gpus + topology->count; gpu++) {
        if (gpu->node < 0) continue;
        gpus_are_known = true;
        keep_graver(&gravest, case_of(gpu));
    }
    for (char *const *entry = environment(); *entry; entry++)
        if (is_override(*entry)) keep_graver(&gravest, case_of_entry(*entry, gpus_are_known));
    return gravest;
}

bool override_has_second_way(const override_case *gravest) {
    return gravest->standing > OVERRIDE_IDLE && gravest->standing <= OVERRIDE_RISKY;
}

bool override_is_hidden(const override_case *gravest, bool second_way) {
    return (gravest->standing >= OVERRIDE_RISKY) !=
           (second_way && override_has_second_way(gravest));
}

/* Every ROCm that keel takes knows the chips up to RDNA 3. */
static bool is_known_to_every_rocm(gfx_version chip) {
    return chip.major < 11 || (chip.major == 11 && chip.minor == 0);
}

static void explain_sound(const override_case *c, strbuf *note) {
    gfx_text chip = gfx_name(c->chip), presented = gfx_name(c->given.presented);
    if (gfx_equal(c->chip, c->given.presented))
        strbuf_printf(note, "is needless: the chip is a %s already", chip.text);
    else
        strbuf_printf(note, "is harmless, but needless%s: keel can compile for the real %s, not %s",
                      is_known_to_every_rocm(c->chip) ? "" : " if this ROCm knows the chip",
                      chip.text, presented.text);
}

static void explain_unsafe(const override_case *c, bool is_hidden, strbuf *note) {
    const char *why;
    gfx_safety_on(c->given.presented, c->chip, &why);
    strbuf_printf(note, "is unsafe, presenting a %s as %s (%s), ", gfx_name(c->chip).text,
                  gfx_name(c->given.presented).text, why);
    strbuf_puts(note, is_hidden ? "so keel ignores it; unset it"
                                : "but HIP fails without it; update ROCm");
    gfx_version safe;
    if (!is_hidden && gfx_safe_override(c->chip, 0, &safe))
        strbuf_printf(note, ", or try %s", gfx_override_text(safe).text);
}

static void explain_malformed(const override_case *c, strbuf *note) {
    strbuf_puts(note, "is malformed, and would hide every GPU from ROCm, so keel ignores it; "
                      "unset it");
    gfx_version meant;
    if (gfx_parse_name(slice_of(c->given.value), &meant))
        strbuf_printf(note, ", or write %s", gfx_override_text(meant).text);
}

void override_explain(const override_case *gravest, const amd_gpu *gpu, bool second_way,
                      device_info *info) {
    bool is_hidden = override_is_hidden(gravest, second_way);
    override_case c = gpu ? case_of(gpu) : *gravest;
    /* Another GPU's case explains why this one's variable is hidden. */
    if (gravest->standing == OVERRIDE_IDLE ||
        (is_hidden && !second_way && c.standing < OVERRIDE_RISKY))
        c = *gravest;
    if (c.standing == OVERRIDE_ABSENT) return;

    strbuf note = {0};
    strbuf_printf(&note, "%s='%.24s' ", c.given.variable, c.given.value);
    if (c.standing == OVERRIDE_MALFORMED)
        explain_malformed(&c, &note);
    else if (c.standing >= OVERRIDE_RISKY)
        explain_unsafe(&c, is_hidden, &note);
    else if (is_hidden)
        strbuf_puts(&note, "makes HIP fail the probe, so keel runs without it; unset it");
    else if (c.standing == OVERRIDE_SOUND)
        explain_sound(&c, &note);
    else if (c.standing == OVERRIDE_IDLE)
        strbuf_puts(&note, "has no effect: no GPU reads it (ROCm numbers the CPUs' nodes first)");
    else
        strbuf_puts(&note, "is needless if this ROCm knows the chip: keel can compile for any");
    snprintf(info->note, sizeof info->note, "%s", strbuf_string(&note));
    info->note_is_warning = is_hidden || c.standing >= OVERRIDE_RISKY;
    strbuf_free(&note);
}

/* `saved` holds names and values in turn, each ending in NUL. */
static size_t after(const strbuf *saved, size_t at) {
    return at + strlen(saved->data + at) + 1;
}

keel_status override_hide(strbuf *saved, keel_error *err) {
    for (char *const *entry = environment(); *entry; entry++) {
        if (!is_override(*entry)) continue;
        const char *value = strchr(*entry, '=') + 1;
        strbuf_append(saved, *entry, (size_t)(value - 1 - *entry));
        strbuf_putc(saved, '\0');
        strbuf_append(saved, value, strlen(value) + 1);
    }
    if (saved->failed) {
        strbuf_free(saved);
        return FAIL_MEMORY(err, "the environment");
    }
    for (size_t at = 0; at < saved->size; at = after(saved, after(saved, at)))
        environment_set(saved->data + at, NULL);
    return KEEL_OK;
}

void override_restore(strbuf *saved) {
    for (size_t at = 0; at < saved->size; at = after(saved, after(saved, at)))
        environment_set(saved->data + at, saved->data + after(saved, at));
    strbuf_free(saved);
}
