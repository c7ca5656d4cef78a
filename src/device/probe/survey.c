#include "device/probe/survey.h"

#include <math.h>

#include "base/alloc.h"
#include "device/probe/guard.h"
#include "device/probe/jobs.h"
#include "device/probe/policy.h"
#include "device/probe/second_way.h"
#include "os/cpu_features.h"
#include "os/file.h"
#include "os/paths.h"
#include "os/resources.h"
#include "os/tree.h"

/* From the library's folder: a build tree, PREFIX/lib, and PREFIX/lib/ARCHITECTURE. A program with
 * the static library may be anywhere, which leaves PATH. If it is nowhere, starting it says so. */
static void find_helper(const char *module, char *helper, size_t capacity) {
    static const char *const places[] = {"keel", "../bin/keel", "../../bin/keel"};
    int folder_size = MAX((int)(base_name(module) - module) - 1, 0);
    for (size_t i = 0; i < COUNT_OF(places); i++) {
        snprintf(helper, capacity, "%.*s/%s" PROGRAM_SUFFIX, folder_size, module, places[i]);
        if (file_exists(helper) && !file_is_folder(helper)) return;
    }
    if (!find_on_path("keel" PROGRAM_SUFFIX, helper, capacity))
        snprintf(helper, capacity, "%.*s/../bin/keel", folder_size, module);
}

static uint64_t stamp_cpu(void) {
    char name[64];
    cpu_model_name(name, sizeof name);
    return stamp_variables(stamp_text((uint64_t)usable_cores(), name),
                           (const char *[]){"KEEL_CPU=", NULL});
}

static void find_own_files(survey *s) {
    char module[CACHE_PATH_SIZE];
    if (!own_module(module, sizeof module)) module[0] = '\0';
    if (s->settings.helper)
        snprintf(s->helper, sizeof s->helper, "%s", s->settings.helper);
    else
        find_helper(module, s->helper, sizeof s->helper);
    if (!s->settings.is_diagnosis) s->cache = cache_locate();
    uint64_t build = stamp_file(stamp_file(stamp_text(0, own_dialect().text), module), s->helper);
    s->stamps = (cache_stamps){stamp_system(build), s->settings.hardware.stamp, stamp_cpu()};
}

static keel_status list_drivers(survey *s, keel_error *err) {
    for (const backend *const *each = s->settings.backends->with_drivers; *each; each++) {
        driver_info found[MAX_DRIVERS];
        size_t count;
        TRY((*each)->list_drivers(found, MAX_DRIVERS - s->driver_count, &count, err));
        for (size_t i = 0; i < count; i++)
            s->drivers[s->driver_count++] = (device_info){.backend = *each, .driver = found[i]};
    }
    return KEEL_OK;
}

static bool same_device(const device_info *a, const device_info *b) {
    return a->index == b->index && a->kind == b->kind && strcmp(a->uuid, b->uuid) == 0 &&
           a->driver.takes_second_way == b->driver.takes_second_way &&
           strcmp(a->description, b->description) == 0 &&
           strcmp(a->driver_version, b->driver_version) == 0 &&
           memcmp(a->variants, b->variants, sizeof a->variants) == 0;
}

typedef struct {
    driver_record records[MAX_DRIVERS], renewed;
    bool is_current[MAX_DRIVERS];
    probe_job jobs[MAX_DRIVERS];
} listing;

/* A list with no GPU, on a machine that has one, may come from a passing fault. */
static void read_records(const survey *s, bool afresh, listing *l) {
    bool has_gpu = false;
    for (size_t d = 0; d < s->driver_count; d++) {
        const driver_record *record = &l->records[d];
        l->is_current[d] =
            cache_read(&s->cache.records, &s->stamps, &s->drivers[d], l->records + d);
        for (size_t i = 0; i < record->count; i++)
            has_gpu |= record->devices[i].info.kind != DEVICE_SOFTWARE;
    }
    if (afresh || (s->settings.hardware.node[0] && !has_gpu))
        memset(l->is_current, 0, sizeof l->is_current);
}

/* The job's devices, with what `old` knew of them. */
static void renew(const survey *s, const probe_job *job, const driver_record *old,
                  driver_record *record) {
    const device_info *driver = &job->request.subject;
    if (!job->passed) {
        record->count = 1;
        record->devices[0] = (candidate){
            .info = *driver, .is_unknown = true, .proof = PROOF_FAILED, .failure = job->failure};
        if (old->count) cache_forget(&s->cache.records);
        return;
    }
    record->count = job->found_count;
    for (size_t i = 0; i < record->count; i++) {
        candidate *c = &record->devices[i];
        *c = (candidate){0};
        for (size_t j = 0; j < old->count; j++)
            if (same_device(&old->devices[j].info, &job->found[i])) *c = old->devices[j];
        uint64_t wrong_ops = c->info.wrong_ops;
        c->info = job->found[i];
        c->info.wrong_ops = wrong_ops;
        c->info.uses_graphs &= !c->graphs_failed;
    }
    cache_write(&s->cache.records, &s->stamps, driver, record);
}

static keel_status list_devices(survey *s, bool afresh, listing *l, keel_error *err) {
    read_records(s, afresh, l);
    size_t job_count = 0;
    for (size_t d = 0; d < s->driver_count; d++)
        if (!l->is_current[d])
            l->jobs[job_count++].request = request_for(TASK_LIST, &s->drivers[d], 0, "");
    if (job_count) TRY(jobs_run(l->jobs, job_count, s->helper, s->settings.progress, err));
    for (size_t i = 0; i < job_count; i++) TRY(second_way_list(s, &l->jobs[i], err));
    const probe_job *job = l->jobs;
    for (size_t d = 0; d < s->driver_count; d++) {
        if (!l->is_current[d]) renew(s, job++, &l->records[d], &l->renewed);
        const driver_record *record = l->is_current[d] ? &l->records[d] : &l->renewed;
        for (size_t i = 0; i < record->count && s->count < MAX_CANDIDATES; i++)
            s->candidates[s->count++] = record->devices[i];
    }
    policy_arrange(s->candidates, s->count);
    return KEEL_OK;
}

static keel_status fill(survey *s, bool afresh, keel_error *err) {
    TRY(list_drivers(s, err));
    if (!s->driver_count) return KEEL_OK;
    find_own_files(s);
    guard_report_deaths(&s->cache);
    listing *l = NEW(listing);
    if (!l) return FAIL_MEMORY(err, "the list of devices");
    keel_status status = list_devices(s, afresh, l, err);
    mem_free(l);
    return status;
}

keel_status survey_create(const survey_settings *settings, bool afresh, survey **made,
                          keel_error *err) {
    survey *s = NEW(survey);
    if (!s) return FAIL_MEMORY(err, "the list of devices");
    s->settings = *settings;
    keel_status status = fill(s, afresh, err);
    if (status == KEEL_OK)
        *made = s;
    else
        mem_free(s);
    return status;
}

static void save_driver_of(const survey *s, const device_info *info) {
    driver_record record = {0};
    for (size_t i = 0; i < s->count && record.count < MAX_DRIVER_DEVICES; i++)
        if (same_driver(&s->candidates[i].info, info))
            record.devices[record.count++] = s->candidates[i];
    cache_write(&s->cache.records, &s->stamps, info, &record);
}

static void take_result(candidate *c, const probe_job *job) {
    c->speed = job->speed;
    c->from_cache = false;
    c->proof = PROOF_PASSED;
    if (job->passed) return;
    c->failure = job->failure;
    bool has_plainer = job->may_be_kernels && c->variant + 1 < c->info.variant_count;
    c->proof = has_plainer ? PROOF_NONE : PROOF_FAILED;
    c->variant += has_plainer;
    c->outran_first = false;
    if (!has_plainer) c->speed.cost = INFINITY;
}

/* The kernels were sound, so they get another trial with plain launches. */
static void drop_graphs(candidate *c) {
    c->graphs_failed = true;
    c->info.uses_graphs = false;
}

/* An operation that even the plainest variant gets wrong is left to the CPU, so that it does not
 * cost the device all its other work. The variants are then tried again. */
static bool drop_suspects(candidate *c, const probe_job *job) {
    if (job->passed || !job->may_be_kernels || c->variant + 1 < c->info.variant_count ||
        !(job->suspects & ~c->info.wrong_ops))
        return false;
    c->info.wrong_ops |= job->suspects;
    c->variant = 0;
    return true;
}

static keel_status run_second_variant(const survey *s, const candidate *c, probe_task task,
                                      probe_job *job, keel_error *err) {
    *job = (probe_job){.request = request_for(task, &c->info, 1, s->cache.kernels.text)};
    return jobs_run(job, 1, s->helper, s->settings.progress, err);
}

/* The first variant has just been timed. The second replaces it if that is faster, and sound. A
 * persistent kernel gets no benefit of the doubt. */
static keel_status race_variants(const survey *s, candidate *c, probe_job *job, keel_error *err) {
    TRY(run_second_variant(s, c, TASK_MEASURE, job, err));
    device_speed speed = job->speed;
    bool wins = c->info.first_is_persistent ? speed.cost < c->speed.cost
                                            : is_clearly_faster(speed, c->speed);
    if (!job->passed || !wins) return KEEL_OK;
    TRY(run_second_variant(s, c, TASK_PROVE, job, err));
    if (!job->passed) return KEEL_OK;
    c->variant = 1;
    c->outran_first = true;
    c->speed = speed;
    return KEEL_OK;
}

static keel_status learn(survey *s, candidate *c, probe_job *job, keel_error *err) {
    if (!job->passed && job->failure.stage == STAGE_REPLAY && c->info.uses_graphs) {
        drop_graphs(c);
        return KEEL_OK;
    }
    if (drop_suspects(c, job)) return KEEL_OK;
    take_result(c, job);
    if (!job->passed) return second_way_prove(s, c, job->request.variant, err);
    bool races = job->request.task == TASK_MEASURE && has_rival_variant(c);
    return races ? race_variants(s, c, job, err) : KEEL_OK;
}

static size_t find_verdict(survey *s, device_verdict verdict, candidate **found) {
    size_t count = 0;
    for (size_t i = 0; i < s->count; i++)
        if (s->candidates[i].verdict == verdict) found[count++] = &s->candidates[i];
    return count;
}

keel_status survey_advance(survey *s, bool *worked, keel_error *err) {
    candidate *due[MAX_CANDIDATES];
    size_t count = find_verdict(s, VERDICT_NEEDS_PROOF, due);
    probe_task task = count ? TASK_PROVE : TASK_MEASURE;
    /* A measurement needs the machine to itself. */
    if (!count) count = find_verdict(s, VERDICT_NEEDS_SPEED, due) ? 1 : 0;
    *worked = count > 0;
    if (!count) return KEEL_OK;
    probe_job *jobs = NEW_ARRAY(probe_job, count);
    if (!jobs) return FAIL_MEMORY(err, "the probe");
    for (size_t i = 0; i < count; i++)
        jobs[i].request = request_for(task, &due[i]->info, due[i]->variant, s->cache.kernels.text);
    keel_status status = jobs_run(jobs, count, s->helper, s->settings.progress, err);
    for (size_t i = 0; i < count && status == KEEL_OK; i++) {
        /* An earlier failure may have changed the way in which this one's driver starts. */
        if (due[i]->info.driver.takes_second_way != jobs[i].request.subject.driver.takes_second_way)
            continue;
        status = learn(s, due[i], &jobs[i], err);
        if (status == KEEL_OK) save_driver_of(s, &due[i]->info);
    }
    mem_free(jobs);
    return status;
}
