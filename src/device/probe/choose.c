#include "device/probe/choose.h"

#include "base/alloc.h"
#include "base/strings.h"
#include "device/probe/explain.h"
#include "device/probe/guard.h"
#include "device/probe/names.h"
#include "device/probe/policy.h"

/* With `prove_all`, even the devices that could not be chosen are tried. */
static keel_status settle(survey *s, bool prove_all, keel_error *err) {
    for (bool worked = true; worked;) {
        policy_judge(s->candidates, s->count);
        for (candidate *c = s->candidates; prove_all && c < s->candidates + s->count; c++)
            if (c->proof == PROOF_NONE) c->verdict = VERDICT_NEEDS_PROOF;
        TRY(survey_advance(s, &worked, err));
    }
    return KEEL_OK;
}

/* An old ROCm that fails is no loss beside a newer one that works. */
static bool is_superseded(const survey *s, const candidate *failed) {
    const backend *owner = failed->info.backend;
    if (!failed->is_unknown || owner->has_rival_drivers) return false;
    for (const device_info *driver = s->drivers; !same_driver(driver, &failed->info); driver++)
        for (const candidate *c = s->candidates; c < s->candidates + s->count; c++)
            if (c->info.backend == owner && c->verdict == VERDICT_CHOSEN &&
                same_driver(&c->info, driver))
                return true;
    return false;
}

static void close_gpus(device_set *set) {
    while (set->gpu_count) device_close(set->gpus[--set->gpu_count]);
}

/* A device may pass the probe and still not open, as when its memory has filled since. */
static bool open_gpu(const survey *s, candidate *c, device_set *set) {
    keel_error err;
    log_line(LOG_DEBUG, "%s passed the probe%s", c->info.name, c->from_cache ? " earlier" : "");
    if (guard_open(c, &s->cache, s->helper, &set->gpus[set->gpu_count], &err) == KEEL_OK) {
        if (c->info.note[0])
            log_line(c->info.note_is_warning ? LOG_WARNING : LOG_INFO, "%s: %s", c->info.name,
                     c->info.note);
        set->gpu_count++;
        return true;
    }
    c->proof = PROOF_FAILED;
    c->failure = (probe_failure){.stage = STAGE_ALLOCATE, .what = "failed"};
    snprintf(c->failure.detail, sizeof c->failure.detail, "%.255s", err.cause);
    snprintf(c->failure.remedy, sizeof c->failure.remedy, "%.255s", err.remedy);
    return false;
}

static keel_status put_main_first(const device_request *request, candidate **gpus, size_t *count,
                                  keel_error *err) {
    size_t index = request->main_gpu;
    if (!*count) return KEEL_OK;
    if (index >= *count) {
        const char *verb = *count == 1 ? " is" : "s are";
        if (request->only_main_gpu)
            return FAIL(err, KEEL_ERROR_ARGUMENT, "count from 0, or name the GPU with --device",
                        "--main-gpu cannot be %zu: %zu GPU%s in use", index, *count, verb);
        log_line(LOG_WARNING, "--main-gpu %zu has no effect: %zu GPU%s in use", index, *count,
                 verb);
        return KEEL_OK;
    }
    candidate *main_gpu = gpus[index];
    for (; index > 0; index--) gpus[index] = gpus[index - 1];
    gpus[0] = main_gpu;
    if (request->only_main_gpu) *count = 1;
    return KEEL_OK;
}

static keel_status open_chosen(survey *s, const device_request *request, device_set *set,
                               bool *opened, keel_error *err) {
    candidate *chosen[MAX_GPUS];
    size_t count = 0;
    for (candidate *c = s->candidates; c < s->candidates + s->count && count < MAX_GPUS; c++)
        if (c->verdict == VERDICT_CHOSEN) chosen[count++] = c;
    TRY(put_main_first(request, chosen, &count, err));
    *opened = true;
    for (size_t i = 0; i < count && *opened; i++) *opened = open_gpu(s, chosen[i], set);
    return KEEL_OK;
}

static keel_status open_best(survey *s, const device_request *request, device_set *set,
                             keel_error *err) {
    for (bool opened = false; !opened;) {
        close_gpus(set);
        TRY(settle(s, false, err));
        TRY(open_chosen(s, request, set, &opened, err));
    }
    for (const candidate *c = s->candidates; c < s->candidates + s->count; c++)
        if (c->verdict == VERDICT_CHOSEN || (c->verdict == VERDICT_FAILED && !is_superseded(s, c)))
            warn_of_failure(s, c);
    if (set->gpu_count) return KEEL_OK;
    if (!request->require_gpu) {
        mention_no_gpu(s);
        return KEEL_OK;
    }
    explain_no_gpu(s, err);
    error_prefix(err, "a GPU is required, and none is usable");
    return KEEL_ERROR_DEVICE;
}

static keel_status find_named(survey *s, const char *name, candidate **found, keel_error *err) {
    char others[sizeof err->remedy] = "use one of these: cpu";
    for (size_t i = 0; i < s->count; i++) {
        *found = &s->candidates[i];
        if (strcmp((*found)->info.name, name) == 0) return KEEL_OK;
        size_t used = strlen(others);
        if (!(*found)->is_unknown)
            snprintf(others + used, sizeof others - used, ", %s", label_of(*found).text);
    }
    const char *denied = s->settings.hardware.denied;
    return FAIL(err, KEEL_ERROR_DEVICE, others, "there is no device named %s here%s%s", name,
                denied[0] ? ", and this user may not open " : "", denied);
}

static keel_status find_all_named(survey *s, const device_names *names, candidate **named,
                                  keel_error *err) {
    for (size_t i = 0; i < names->gpu_count; i++) {
        TRY(find_named(s, names->gpus[i], &named[i], err));
        for (size_t j = 0; j < i; j++)
            if (same_card(&named[j]->info, &named[i]->info))
                return FAIL(err, KEEL_ERROR_DEVICE, "name only one of them",
                            "%s and %s are the same card", names->gpus[j], names->gpus[i]);
    }
    return KEEL_OK;
}

static keel_status fail_named(const candidate *c, keel_error *err) {
    describe_failure(c, err);
    error_prefix(err, "cannot use %s", label_of(c).text);
    return KEEL_ERROR_DEVICE;
}

static keel_status prove_named(survey *s, candidate *const *named, size_t count, keel_error *err) {
    for (size_t i = 0; i < s->count; i++) s->candidates[i].verdict = VERDICT_SPARE;
    for (bool worked = true; worked;) {
        for (size_t i = 0; i < count; i++) {
            if (named[i]->proof == PROOF_FAILED) return fail_named(named[i], err);
            bool must_race = has_rival_variant(named[i]) && named[i]->speed.cost == 0;
            named[i]->verdict = named[i]->proof == PROOF_NONE ? VERDICT_NEEDS_PROOF
                                : must_race                   ? VERDICT_NEEDS_SPEED
                                                              : VERDICT_CHOSEN;
        }
        TRY(survey_advance(s, &worked, err));
    }
    return KEEL_OK;
}

static keel_status open_named(survey *s, const device_names *names, const device_request *request,
                              device_set *set, keel_error *err) {
    candidate *named[MAX_GPUS];
    size_t count = names->gpu_count;
    TRY(find_all_named(s, names, named, err));
    TRY(put_main_first(request, named, &count, err));
    TRY(prove_named(s, named, count, err));
    for (size_t i = 0; i < count; i++) {
        if (!open_gpu(s, named[i], set)) return fail_named(named[i], err);
        warn_of_failure(s, named[i]);
        if (named[i]->info.kind == DEVICE_SOFTWARE)
            log_line(LOG_INFO, "%s is no GPU, but software that runs on the CPU",
                     named[i]->info.name);
    }
    /* A driver that lists nothing may have shifted the numbers in the names. */
    for (size_t i = 0; i < s->count; i++)
        if (s->candidates[i].is_unknown && !is_superseded(s, &s->candidates[i]))
            warn_of_failure(s, &s->candidates[i]);
    return KEEL_OK;
}

static keel_status open_gpus(const survey_settings *settings, const device_names *names,
                             const device_request *request, device_set *set, keel_error *err) {
    survey *s;
    TRY(survey_create(settings, false, &s, err));
    keel_status status = names->is_automatic ? open_best(s, request, set, err)
                                             : open_named(s, names, request, set, err);
    mem_free(s);
    return status;
}

keel_status choose_devices(const registry *backends, const gpu_hardware *hardware,
                           const device_request *request, device_set *set, keel_error *err) {
    *set = (device_set){0};
    device_names names;
    TRY(names_parse(backends, request->names, &names, err));
    bool wants_gpus = names.is_automatic || names.gpu_count;
    if (request->require_gpu && !wants_gpus)
        return FAIL(err, KEEL_ERROR_ARGUMENT, "leave out one of them",
                    "--require-gpu asks for a GPU, but --device names none");
    TRY(open_only_device(names.host, &(device_options){.threads = request->threads}, &set->cpu,
                         err));
    set->is_explicit = !names.is_automatic;
    if (!wants_gpus) return KEEL_OK;

    survey_settings settings = {backends, request->helper, request->progress, *hardware, false};
    keel_status status = open_gpus(&settings, &names, request, set, err);
    if (status == KEEL_ERROR_DEVICE && names.is_automatic && !request->require_gpu) {
        log_line(LOG_WARNING, "no GPU is used: %s; %s", err->cause, err->remedy);
        return KEEL_OK;
    }
    if (status != KEEL_OK) devices_close(set);
    return status;
}

static device_report report_of(const survey *s, const candidate *c) {
    device_report report = {c->info, kind_name(c), verdict_name(c->verdict),
                            .is_usable = c->proof == PROOF_PASSED};
    report.variant = c->variant;
    if (c->proof == PROOF_FAILED || has_fallen_back(c))
        report.failed_stage = stage_name(c->failure.stage);
    if (report.failed_stage) memcpy(report.failure, c->failure.what, sizeof report.failure);
    explain_verdict(s, c, &report.why);
    return report;
}

static keel_status report_cpu(const survey *s, int threads, device_report *report,
                              keel_error *err) {
    device *cpu;
    TRY(open_only_device(s->settings.backends->cpu, &(device_options){.threads = threads}, &cpu,
                         err));
    bool has_gpu = false;
    for (size_t i = 0; i < s->count; i++) has_gpu |= s->candidates[i].verdict == VERDICT_CHOSEN;
    *report =
        (device_report){cpu->info, "cpu", verdict_name(has_gpu ? VERDICT_SPARE : VERDICT_CHOSEN),
                        .is_usable = true};
    device_close(cpu);
    error_set(&report->why, KEEL_OK, "", "%s",
              has_gpu ? "it takes what does not fit on a GPU" : "no GPU is chosen");
    if (!has_gpu && !s->settings.is_diagnosis) mention_no_gpu(s);
    return KEEL_OK;
}

static keel_status report_survey(survey *s, int threads, device_report **reports, size_t *count,
                                 keel_error *err) {
    TRY(settle(s, !s->settings.is_diagnosis, err));
    device_report cpu;
    TRY(report_cpu(s, threads, &cpu, err));
    *count = s->count + 1;
    *reports = NEW_ARRAY(device_report, *count);
    if (!*reports) return FAIL_MEMORY(err, "the list of devices");
    for (size_t i = 0; i < s->count; i++) (*reports)[i] = report_of(s, &s->candidates[i]);
    (*reports)[s->count] = cpu;
    return KEEL_OK;
}

static keel_status survey_and_report(const survey_settings *settings, int threads,
                                     device_report **reports, size_t *count, keel_error *err) {
    survey *s;
    TRY(survey_create(settings, true, &s, err));
    keel_status status = report_survey(s, threads, reports, count, err);
    mem_free(s);
    return status;
}

keel_status report_devices(const registry *backends, const gpu_hardware *hardware,
                           const device_request *request, device_report **reports, size_t *count,
                           keel_error *err) {
    survey_settings settings = {backends, request->helper, request->progress, *hardware, false};
    return survey_and_report(&settings, request->threads, reports, count, err);
}

keel_status examine_devices(const registry *backends, const gpu_hardware *hardware,
                            const device_request *request, device_report **reports, size_t *count,
                            keel_error *err) {
    survey_settings settings = {backends, request->helper, request->progress, *hardware, true};
    return survey_and_report(&settings, request->threads, reports, count, err);
}
