#include "device/probe/explain.h"

#include "device/probe/policy.h"

#define REMEDY_DRIVER "install your GPU's Vulkan driver; `keel devices` shows what keel finds"

static void explain_plainer(const survey *s, const candidate *c, keel_error *why) {
    describe_failure(c, why);
    error_prefix(why, "it runs its %s kernels, since its %s ones fail",
                 c->info.variants[c->variant], c->info.variants[c->variant - 1]);
    if (s->cache.records.text[0])
        error_remedy(why, "update that driver, or delete %s to try them again",
                     s->cache.records.text);
}

#define SAY(why, ...) error_set(why, KEEL_ERROR_DEVICE, "", __VA_ARGS__)

void explain_verdict(const survey *s, const candidate *c, keel_error *why) {
    if (c->verdict == VERDICT_FAILED)
        describe_failure(c, why);
    else if (c->verdict == VERDICT_SOFTWARE)
        SAY(why, "it is software that runs on the CPU, so it is used only when named");
    else if (c->verdict == VERDICT_DUPLICATE)
        SAY(why, "it is the same card as %s",
            policy_twin(s->candidates, (size_t)(c - s->candidates))->info.name);
    else if (c->verdict == VERDICT_SPARE)
        SAY(why, "it is an integrated GPU, and a better GPU is there");
    else if (c->verdict == VERDICT_SLOWER)
        SAY(why, "it measured slower than the CPU, at %.2g times its speed or less", c->speedup);
    else if (c->variant)
        explain_plainer(s, c, why);
    else if (c->speedup)
        SAY(why, "it passed the probe, at %.1f times the CPU's speed", c->speedup);
    else
        SAY(why, "it passed the probe");
}

void warn_of_failure(const survey *s, const candidate *c) {
    keel_error why;
    bool failed = c->proof == PROOF_FAILED;
    if (!failed && !c->variant) return;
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
        error_remedy(err, REMEDY_DRIVER);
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
