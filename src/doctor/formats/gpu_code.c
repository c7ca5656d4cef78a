#include "doctor/formats/gpu_code.h"

static keel_status too_many(const char *what, int limit, keel_error *err) {
    return FAIL(err, KEEL_ERROR_LIMIT, "list it with the vendor's tools",
                "it has more %s than the limit of %d", what, limit);
}

keel_status code_add_target(gpu_code *code, const code_target *target, code_group *bundle,
                            keel_error *err) {
    code_target *known = code->targets, *end = known + code->target_count;
    while (known < end && (known->kind != target->kind || strcmp(known->name, target->name) != 0 ||
                           known->ptx_version != target->ptx_version))
        known++;
    if (known == end) {
        if (code->target_count == MAX_CODE_TARGETS)
            return too_many("targets", MAX_CODE_TARGETS, err);
        code->targets[code->target_count++] = *target;
    }
    known->count++;
    known->is_zstd |= target->is_zstd;
    bundle->targets |= (target_set)1 << (known - code->targets);
    return KEEL_OK;
}

keel_status code_add_bundle(gpu_code *code, const code_group *bundle, keel_error *err) {
    if (!bundle->targets) return KEEL_OK;
    code_group *known = code->groups, *end = known + code->group_count;
    while (known < end &&
           (known->targets != bundle->targets || known->is_empty != bundle->is_empty))
        known++;
    if (known == end) {
        if (code->group_count == MAX_CODE_GROUPS)
            return too_many("sets of targets", MAX_CODE_GROUPS, err);
        code->groups[code->group_count++] = *bundle;
    }
    known->count++;
    *(bundle->is_cuda ? &code->cuda_bundles : &code->hip_bundles) += 1;
    return KEEL_OK;
}
