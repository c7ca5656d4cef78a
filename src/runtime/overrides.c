#include "runtime/overrides.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>
#include <stdio.h>

#include "device/probe/names.h"

#define REMEDY_RULE "write PATTERN=DEVICE with a regular expression, as in -ot \"ffn_.*_exps=CPU\""

typedef struct {
    slice pattern;
    size_t place;
} rule;

static keel_status find_place(const device_set *devices, slice typed, size_t *place,
                              keel_error *err) {
    device_name name = names_normalize(typed);
    *place = HOST;
    if (strcmp(name.text, "cpu") == 0) return KEEL_OK;
    char known[sizeof err->remedy] = "use one of these: cpu";
    for (*place = 1; *place <= devices->gpu_count; ++*place) {
        const char *own = devices->gpus[*place - 1]->info.name;
        if (strcmp(name.text, own) == 0) return KEEL_OK;
        snprintf(known + strlen(known), sizeof known - strlen(known), ", %s", own);
    }
    return FAIL(err, KEEL_ERROR_DEVICE, known, "-ot names the device '%.*s', which is not in use",
                SLICE_SHOWN(typed));
}

/* A comma ends a rule only after its device, so a pattern may hold one: "blk\.\d{1,2}". */
static keel_status take_rule(const char **at, const device_set *devices, rule *taken,
                             keel_error *err) {
    taken->pattern = (slice){*at, strcspn(*at, "=")};
    if (!taken->pattern.size || !(*at)[taken->pattern.size])
        return FAIL(err, KEEL_ERROR_ARGUMENT, REMEDY_RULE, "-ot cannot be '%.200s'", *at);
    const char *name = *at + taken->pattern.size + 1;
    size_t size = strcspn(name, ",;");
    *at = name + size + (name[size] != '\0');
    return find_place(devices, (slice){name, size}, &taken->place, err);
}

static keel_status refuse_pattern(slice pattern, int code, keel_error *err) {
    PCRE2_UCHAR why[120];
    pcre2_get_error_message(code, why, sizeof why);
    return FAIL(err, KEEL_ERROR_ARGUMENT, REMEDY_RULE, "-ot cannot use the pattern '%.*s': %s",
                SLICE_SHOWN(pattern), (const char *)why);
}

/* Old files have a tensor for each expert. Their stack goes by the name that newer files give it.
 */
static int match_weight(const pcre2_code *compiled, pcre2_match_data *match,
                        const graph_value *weight) {
    char name[sizeof weight->name + 16];
    bool is_gathered = weight->matrices > 1 && !strstr(weight->name, "_exps");
    snprintf(name, sizeof name, "%s%s", weight->name, is_gathered ? "_exps.weight" : "");
    return pcre2_match(compiled, (PCRE2_SPTR)name, PCRE2_ZERO_TERMINATED, 0, 0, match, NULL);
}

static keel_status pin_matches(const rule *r, const pcre2_code *compiled, pcre2_match_data *match,
                               const graph *g, uint8_t *pins, override_outcome *outcome,
                               keel_error *err) {
    bool has_matched = false;
    for (size_t id = 0; id < g->value_count; id++) {
        if (g->values[id].role != ROLE_WEIGHT) continue;
        int code = match_weight(compiled, match, &g->values[id]);
        if (code == PCRE2_ERROR_NOMATCH) continue;
        if (code < 0) return refuse_pattern(r->pattern, code, err);
        has_matched = true;
        if (pins[id] != NOT_PINNED) continue;
        pins[id] = (uint8_t)r->place;
        outcome->tensors[r->place]++;
    }
    if (!has_matched && !outcome->unmatched.size) outcome->unmatched = r->pattern;
    return KEEL_OK;
}

static keel_status apply_rule(const rule *r, const graph *g, uint8_t *pins,
                              override_outcome *outcome, keel_error *err) {
    int code;
    PCRE2_SIZE offset;
    pcre2_code *compiled =
        pcre2_compile((PCRE2_SPTR)r->pattern.data, r->pattern.size, 0, &code, &offset, NULL);
    if (!compiled) return refuse_pattern(r->pattern, code, err);
    pcre2_match_data *match = pcre2_match_data_create(1, NULL);
    keel_status status = match ? pin_matches(r, compiled, match, g, pins, outcome, err)
                               : FAIL_MEMORY(err, "matching the names of tensors");
    pcre2_match_data_free(match);
    pcre2_code_free(compiled);
    return status;
}

keel_status overrides_match(const override_list *overrides, const device_set *devices,
                            const graph *g, uint8_t *pins, override_outcome *outcome,
                            keel_error *err) {
    *outcome = (override_outcome){0};
    memset(pins, NOT_PINNED, g->value_count);
    for (size_t i = 0; i < overrides->count; i++)
        for (const char *at = overrides->items[i]; *at;) {
            rule r;
            TRY(take_rule(&at, devices, &r, err));
            TRY(apply_rule(&r, g, pins, outcome, err));
        }
    return KEEL_OK;
}
