#include "device/probe/candidate.h"

const char *stage_name(probe_stage stage) {
    static const char *const names[STAGE_COUNT] = {
        "load", "enumerate", "allocate", "compile", "run", "compare", "replay", "measure", "close"};
    return names[stage];
}

const char *kind_name(const candidate *c) {
    static const char *const names[] = {"cpu", "discrete", "integrated", "software"};
    return c->is_unknown ? "unknown" : names[c->info.kind];
}

const char *verdict_name(device_verdict verdict) {
    static const char *const names[] = {"chosen", "failed", "software", "duplicate",
                                        "spare",  "slower", "unproven", "unmeasured"};
    return names[verdict];
}

void describe_failure(const candidate *c, keel_error *err) {
    const probe_failure *failure = &c->failure;
    const driver_info *driver = &c->info.driver;
    error_set(err, KEEL_ERROR_DEVICE, failure->remedy, "the %s driver %s %s at the %s stage%s%s",
              c->info.backend->name, driver->library, failure->what, stage_name(failure->stage),
              failure->detail[0] ? ": " : "", failure->detail);
    if (failure->remedy[0]) return;
    bool removable = c->is_unknown && driver->manifest[0];
    error_remedy(err, "update or reinstall that driver%s%s", removable ? ", or remove " : "",
                 removable ? driver->manifest : "");
}

candidate_label label_of(const candidate *c) {
    candidate_label label;
    snprintf(label.text, sizeof label.text, "%s (%s)", c->info.name,
             c->is_unknown ? c->info.driver.name : c->info.description);
    return label;
}
