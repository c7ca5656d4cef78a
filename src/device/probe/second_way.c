#include "device/probe/second_way.h"

#include <string.h>

#include "base/alloc.h"
#include "device/probe/policy.h"

static bool has_way_left(const device_info *info) {
    return info->driver.has_second_way && !info->driver.takes_second_way;
}

static keel_status list_again(const survey *s, const device_info *subject, probe_job *job,
                              keel_error *err) {
    device_info driver = {.backend = subject->backend, .driver = subject->driver};
    driver.driver.takes_second_way = true;
    job->request = request_for(TASK_LIST, &driver, 0, "");
    TRY(jobs_run(job, 1, s->helper, s->settings.progress, err));
    if (!job->passed) job->found_count = 0;
    return KEEL_OK;
}

keel_status second_way_list(const survey *s, probe_job *listing, keel_error *err) {
    const device_info *driver = &listing->request.subject;
    if (!has_way_left(driver) || (listing->passed && listing->found_count)) return KEEL_OK;
    probe_job *again = NEW(probe_job);
    if (!again) return FAIL_MEMORY(err, "the probe");
    keel_status status = list_again(s, driver, again, err);
    if (status == KEEL_OK && again->found_count) *listing = *again;
    mem_free(again);
    return status;
}

/* Indices may shift between the ways, so they count only where nothing else tells cards apart. */
static const device_info *same_in(const probe_job *listing, const device_info *info) {
    const device_info *found = NULL;
    for (const device_info *each = listing->found; each < listing->found + listing->found_count;
         each++)
        if (strcmp(each->pci_address, info->pci_address) == 0 &&
            strcmp(each->uuid, info->uuid) == 0 && (!found || each->index == info->index))
            found = each;
    return found;
}

static device_info under_name(device_info info, const candidate *c) {
    memcpy(info.name, c->info.name, sizeof info.name);
    return info;
}

static keel_status prove_again(survey *s, candidate *failed, int variant, probe_job *listing,
                               probe_job *proof, keel_error *err) {
    const candidate before = *failed;
    candidate *const end = s->candidates + s->count;
    TRY(list_again(s, &before.info, listing, err));
    for (const candidate *c = s->candidates; c < end; c++)
        if (same_driver(&c->info, &before.info) && !same_in(listing, &c->info)) return KEEL_OK;

    device_info subject = under_name(*same_in(listing, &before.info), failed);
    subject.uses_graphs &= !before.graphs_failed;
    variant = MAX(MIN(variant, subject.variant_count - 1), 0);
    proof->request = request_for(TASK_PROVE, &subject, variant, s->cache.kernels.text);
    TRY(jobs_run(proof, 1, s->helper, s->settings.progress, err));
    if (!proof->passed) return KEEL_OK;

    for (candidate *c = s->candidates; c < end; c++)
        if (same_driver(&c->info, &before.info))
            *c = (candidate){under_name(*same_in(listing, &c->info), c), .verdict = c->verdict};
    failed->proof = PROOF_PASSED;
    failed->variant = variant;
    failed->info.uses_graphs = subject.uses_graphs;
    failed->graphs_failed = before.graphs_failed;
    if (variant) failed->failure = before.failure;
    return KEEL_OK;
}

keel_status second_way_prove(survey *s, candidate *failed, int variant, keel_error *err) {
    if (!has_way_left(&failed->info)) return KEEL_OK;
    probe_job *jobs = NEW_ARRAY(probe_job, 2);
    if (!jobs) return FAIL_MEMORY(err, "the probe");
    keel_status status = prove_again(s, failed, variant, &jobs[0], &jobs[1], err);
    mem_free(jobs);
    return status;
}
