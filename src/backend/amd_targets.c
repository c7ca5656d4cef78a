#include "backend/amd_targets.h"

#include <stdio.h>
#include <stdlib.h>

/* What code for a target may rely on, and so what a chip must have. From LLVM's feature sets. */
enum {
    MORE_REGISTERS = 1 << 0, /* half as many vector registers again */
    DOT_PRODUCTS = 1 << 1,
    RAY_TRACING = 1 << 2,
};

/* Chips of one family differ only in the features above, and in this fault. */
enum { ALONE, GCN5, RDNA1, RDNA2, RDNA3, RDNA3_5, RDNA4 };

typedef struct {
    gfx_version version;
    uint8_t family, features;
    bool has_sgpr_fault; /* which only code built for such a chip works around */
    const char *generic;
} chip_row;

#define GFX9 "gfx9-generic"
#define GFX9_4 "gfx9-4-generic"
#define GFX10_1 "gfx10-1-generic"
#define GFX10_3 "gfx10-3-generic"
#define GFX11 "gfx11-generic"
#define GFX12 "gfx12-generic"

/* Within a family, the targets that ROCm's libraries most often ship come first. */
static const chip_row chips[] = {
    {{8, 0, 1}, ALONE, 0, false, NULL},
    {{8, 0, 2}, ALONE, 0, false, NULL},
    {{8, 0, 3}, ALONE, 0, false, NULL},
    {{8, 1, 0}, ALONE, 0, false, NULL},
    {{9, 0, 0}, GCN5, 0, false, GFX9},
    {{9, 0, 2}, GCN5, 0, false, GFX9},
    {{9, 0, 9}, GCN5, 0, false, GFX9},
    {{9, 0, 12}, GCN5, 0, false, GFX9},
    {{9, 0, 4}, ALONE, 0, false, GFX9},
    {{9, 0, 6}, ALONE, 0, false, GFX9},
    {{9, 0, 8}, ALONE, 0, false, NULL},
    {{9, 0, 10}, ALONE, 0, false, NULL},
    {{9, 4, 0}, ALONE, 0, false, NULL},
    {{9, 4, 1}, ALONE, 0, false, NULL},
    {{9, 4, 2}, ALONE, 0, false, GFX9_4},
    {{9, 5, 0}, ALONE, 0, false, GFX9_4},
    {{10, 1, 0}, RDNA1, 0, false, GFX10_1},
    {{10, 1, 2}, RDNA1, DOT_PRODUCTS, false, GFX10_1},
    {{10, 1, 1}, RDNA1, DOT_PRODUCTS, false, GFX10_1},
    {{10, 1, 3}, RDNA1, RAY_TRACING, false, GFX10_1},
    {{10, 3, 0}, RDNA2, 0, false, GFX10_3},
    {{10, 3, 1}, RDNA2, 0, false, GFX10_3},
    {{10, 3, 2}, RDNA2, 0, false, GFX10_3},
    {{10, 3, 3}, RDNA2, 0, false, GFX10_3},
    {{10, 3, 4}, RDNA2, 0, false, GFX10_3},
    {{10, 3, 5}, RDNA2, 0, false, GFX10_3},
    {{10, 3, 6}, RDNA2, 0, false, GFX10_3},
    {{11, 0, 0}, RDNA3, MORE_REGISTERS, true, GFX11},
    {{11, 0, 1}, RDNA3, MORE_REGISTERS, false, GFX11},
    {{11, 0, 2}, RDNA3, 0, true, GFX11},
    {{11, 0, 3}, RDNA3, 0, false, GFX11},
    {{11, 5, 1}, RDNA3_5, MORE_REGISTERS, false, GFX11},
    {{11, 5, 0}, RDNA3_5, 0, false, GFX11},
    {{11, 5, 2}, RDNA3_5, 0, false, GFX11},
    {{11, 5, 3}, RDNA3_5, 0, false, GFX11},
    {{12, 0, 1}, RDNA4, 0, false, GFX12},
    {{12, 0, 0}, RDNA4, 0, false, GFX12},
};

static const chip_row *row_of(gfx_version version) {
    for (size_t i = 0; i < COUNT_OF(chips); i++)
        if (gfx_equal(chips[i].version, version)) return &chips[i];
    return NULL;
}

gfx_text gfx_name(gfx_version version) {
    gfx_text name;
    snprintf(name.text, sizeof name.text, "gfx%u%x%x", version.major, version.minor,
             version.stepping);
    return name;
}

gfx_text gfx_override_text(gfx_version version) {
    gfx_text value;
    snprintf(value.text, sizeof value.text, "%u.%u.%u", version.major, version.minor,
             version.stepping);
    return value;
}

bool gfx_parse_name(slice name, gfx_version *version) {
    if (!slice_starts_with(name, slice_of("gfx")) || name.size < 6 || name.size > 7) return false;
    unsigned digits[4] = {0};
    for (size_t i = 3; i < name.size; i++) {
        char digit = name.data[i];
        bool is_letter = digit >= 'a' && digit <= 'f' && i + 2 >= name.size;
        if (!is_letter && (digit < '0' || digit > '9')) return false;
        digits[4 - name.size + i] = (unsigned)(is_letter ? digit - 'a' + 10 : digit - '0');
    }
    *version = (gfx_version){digits[0] * 10 + digits[1], digits[2], digits[3]};
    return name.data[3] != '0';
}

/* ROCm reads it with sscanf's "%u.%u.%u", so a field may start with spaces or a sign. */
bool gfx_parse_override(const char *value, gfx_version *version) {
    static const unsigned highest[] = {63, 255, 255};
    unsigned fields[3];
    for (int i = 0; i < 3; i++) {
        char *end;
        fields[i] = (unsigned)strtoul(value, &end, 10);
        if (end == value || *end != (i < 2 ? '.' : '\0') || fields[i] > highest[i]) return false;
        value = end + 1;
    }
    *version = (gfx_version){fields[0], fields[1], fields[2]};
    return true;
}

bool gfx_is_known(gfx_version version) {
    return row_of(version);
}

bool gfx_known_at(size_t index, gfx_version *chip) {
    if (index < COUNT_OF(chips)) *chip = chips[index].version;
    return index < COUNT_OF(chips);
}

const char *gfx_generic_name(gfx_version chip) {
    const chip_row *row = row_of(chip);
    return row ? row->generic : NULL;
}

bool gfx_has_xnack(gfx_version chip) {
    if (chip.major == 8) return chip.minor == 1 || chip.stepping == 1;
    return chip.major == 9 || (chip.major == 10 && chip.minor == 1);
}

bool gfx_has_sramecc(gfx_version chip) {
    return chip.major == 9 &&
           (chip.minor || chip.stepping == 6 || chip.stepping == 8 || chip.stepping == 10);
}

static gfx_safety because(gfx_safety safety, const char *reason, const char **why) {
    if (why) *why = reason;
    return safety;
}

gfx_safety gfx_safety_on(gfx_version code, gfx_version chip, const char **why) {
    if (gfx_equal(code, chip)) return because(GFX_SAFE, "it is the chip's own target", why);
    if (code.major != chip.major)
        return because(GFX_UNSAFE, "they are of different generations, with other instructions",
                       why);
    const chip_row *built = row_of(code), *real = row_of(chip);
    if (!built || !real)
        return because(GFX_RISKY, "keel's table of chips lacks one of the two", why);
    if (built->family == RDNA3 && real->family == RDNA3_5)
        return because(GFX_RISKY, "the code was built for an earlier design, with other hazards",
                       why);
    unsigned lacking = built->features & ~real->features;
    if (built->family != real->family || built->family == ALONE || (lacking & ~MORE_REGISTERS))
        return because(GFX_UNSAFE,
                       "the code may use instructions that the chip runs differently "
                       "or not at all",
                       why);
    if (lacking)
        return because(GFX_RISKY, "the code may need more registers than the chip has", why);
    if (real->has_sgpr_fault && !built->has_sgpr_fault)
        return because(GFX_RISKY, "the code lacks a workaround that the chip needs", why);
    return because(GFX_SAFE, "the chip has all that the code may use", why);
}

bool gfx_safe_override(gfx_version chip, size_t index, gfx_version *target) {
    for (size_t i = 0; i < COUNT_OF(chips); i++) {
        *target = chips[i].version;
        if (!gfx_equal(*target, chip) && gfx_safety_on(*target, chip, NULL) == GFX_SAFE && !index--)
            return true;
    }
    return false;
}
