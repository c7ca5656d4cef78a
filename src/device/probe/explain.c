#include "device/probe/explain.h"

#include "device/probe/policy.h"

#define REMEDY_DRIVER "install your GPU's Vulkan driver; `keel devices` shows what keel finds"
#define REMEDY_WSL \
    "under WSL, update the GPU's Windows driver; an AMD GPU also needs ROCm and its librocdxg"

static void explain_plainer(const survey *s, const candidate *c, keel_error *why) {
    describe_failure(c, why);
    error_prefix(why, "it runs its %s kernels, since its %s ones fail",
                 c->info.variants[c->variant], c->info.variants[c->variant - 1]);
    if (s->cache.records.text[0])
        error_remedy(why, "update that driver, or delete %s to try them again",
                     s->cache.records.text);
}

#define SAY(why, ...) error_set(why, KEEL_ERROR_DEVICE, "", __VA_ARGS__)

static void explain_wrong_ops(const candidate *c, keel_error *why) {
    char names[256] = "";
    for (op_kind op = 0; op < OP_COUNT; op++) {
        size_t used = strlen(names);
        if (c->info.wrong_ops >> op & 1)
            snprintf(names + used, sizeof names - used, "%s%s", used ? ", " : "", op_name(op));
    }
    error_set(why, KEEL_ERROR_DEVICE, "update its driver",
              "these operations fail the probe with all its kernels, so they run on the CPU: %s",
              names);
}

static void explain_duplicate(const survey *s, const candidate *c, keel_error *why) {
    const candidate *twin = policy_twin(s->candidates, s->count, (size_t)(c - s->candidates));
    SAY(why, "it is the same card as %s%s", twin->info.name,
        is_clearly_faster(twin->speed, c->speed) && c->proof == PROOF_PASSED
            ? ", which measured faster"
            : "");
}

void explain_verdict(const survey *s, const candidate *c, keel_error *why) {
    if (c->verdict == VERDICT_FAILED)
        describe_failure(c, why);
    else if (c->verdict == VERDICT_SOFTWARE)
        SAY(why, "it is software that runs on the CPU, so it is used only when named");
    else if (c->verdict == VERDICT_DUPLICATE)
        explain_duplicate(s, c, why);
    else if (c->verdict == VERDICT_SPARE && c->info.standing == DRIVER_LAYERED)
        SAY(why, "its driver translates to another API, so it is used only when no other passes");
    else if (c->verdict == VERDICT_SPARE)
        SAY(why, "it is an integrated GPU, and a better GPU is there");
    else if (c->verdict == VERDICT_SLOWER)
        SAY(why, "it measured slower than the CPU, at %.2g times its speed or less",
            c->speed.speedup);
    else if (c->info.wrong_ops)
        explain_wrong_ops(c, why);
    else if (has_fallen_back(c))
        explain_plainer(s, c, why);
    else if (c->graphs_failed)
        SAY(why, "it passed the probe, but only without graphs");
    else if (c->outran_first)
        SAY(why, "it passed the probe, and its %s kernels measured faster than its %s ones",
            c->info.variants[1], c->info.variants[0]);
    else if (c->speed.speedup)
        SAY(why, "it passed the probe, at %.1f times the CPU's speed", c->speed.speedup);
    else
        SAY(why, "it passed the probe");
}

void warn_of_failure(const survey *s, const candidate *c) {
    keel_error why;
    bool failed = c->proof == PROOF_FAILED;
    if (!failed && c->graphs_failed)
        log_line(LOG_WARNING,
                 "%s is slowed: its driver fails to replay a long graph, so kernels are launched "
                 "one by one; update that driver",
                 label_of(c).text);
    if (!failed && c->info.wrong_ops) {
        explain_wrong_ops(c, &why);
        log_line(LOG_WARNING, "%s is limited: %s; %s", label_of(c).text, why.cause, why.remedy);
    }
    if (!failed && !has_fallen_back(c)) return;
    if (failed)
        describe_failure(c, &why);
    else
        explain_plainer(s, c, &why);
    log_line(LOG_WARNING, "%s is %s: %s; %s", label_of(c).text, failed ? "not used" : "slowed",
             why.cause, why.remedy);
}

static const candidate *first_with(const survey *s, device_verdict verdict) {
    for (size_t i = 0; i < s->count; i++)
        if (s->candidates[i].verdict == verdict) return &s->candidates[i];
    return NULL;
}

static void explain_passed_over(const survey *s, const candidate *c, keel_error *err) {
    explain_verdict(s, c, err);
    error_prefix(err, "%s is not used", label_of(c).text);
}

void explain_no_gpu(const survey *s, keel_error *err) {
    const gpu_hardware *hardware = &s->settings.hardware;
    const candidate *slower = first_with(s, VERDICT_SLOWER),
                    *failed = first_with(s, VERDICT_FAILED),
                    *software = first_with(s, VERDICT_SOFTWARE);
    if (slower) {
        explain_passed_over(s, slower, err);
        error_remedy(err, "give --device %s to use it anyway", slower->info.name);
    } else if (failed) {
        explain_passed_over(s, failed, err);
    } else if (hardware->denied[0]) {
        SAY(err, "this user may not open the GPU at %s", hardware->denied);
        error_remedy(err, "join the group that `ls -l %s` shows, then log in again",
                     hardware->denied);
    } else {
        SAY(err, "no driver offers %s%s%s%s", hardware->node[0] ? "the GPU at " : "a GPU",
            hardware->node, software ? ", only the software device " : "",
            software ? label_of(software).text : "");
        bool is_wsl = slice_ends_with(slice_of(hardware->node), slice_of("/dev/dxg"));
        error_remedy(err, "%s", is_wsl ? REMEDY_WSL : REMEDY_DRIVER);
    }
}

void mention_no_gpu(const survey *s) {
    const gpu_hardware *hardware = &s->settings.hardware;
    bool has_slower = first_with(s, VERDICT_SLOWER);
    if (!has_slower && (!hardware->node[0] || first_with(s, VERDICT_FAILED))) return;
    keel_error why;
    explain_no_gpu(s, &why);
    log_line(!has_slower && hardware->denied[0] ? LOG_WARNING : LOG_INFO, "%s; %s", why.cause,
             why.remedy);
}
