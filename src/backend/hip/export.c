#include "backend/hip/export.h"

#include "backend/gpu/export.h"
#include "backend/hip/code.h"

void hip_list_targets(strbuf *names) {
    gfx_version chip;
    for (size_t i = 0; gfx_known_at(i, &chip); i++)
        strbuf_printf(names, "%s%s", names->size ? " " : "", gfx_name(chip).text);
}

static keel_status make_code(const void *settings, const gpu_kernel_key *keys, size_t count,
                             strbuf *codes, keel_error *err) {
    return hip_make_code(settings, keys, count, codes, err);
}

static keel_status refuse_features(const char *id, gfx_version chip, keel_error *err) {
    const char *remedy = gfx_has_sramecc(chip) ? "give :sramecc+ or :sramecc-, then :xnack+ or "
                                                 ":xnack-, or leave them out"
                         : gfx_has_xnack(chip) ? "give :xnack+ or :xnack-, or leave it out"
                                               : "give the chip's name alone";
    return FAIL(err, KEEL_ERROR_ARGUMENT, remedy, "'%.60s' is no form of %s", id,
                gfx_name(chip).text);
}

keel_status hip_make_kernels(const kernel_order *order, keel_error *err) {
    code_settings settings = {.helper = order->helper, .progress = order->progress};
    if (!hip_target_parse(order->target, &settings.target))
        return refuse_features(order->target, settings.target.chip, err);
    gfx_version chip = settings.target.chip;
    settings.tier = hip_tier_named(chip, order->variant);
    if (settings.tier < 0) {
        int best = hip_best_tier(chip);
        error_set(err, KEEL_ERROR_ARGUMENT, "", "%s has no tier '%.40s'", gfx_name(chip).text,
                  order->variant);
        error_remedy(err, "give %s%splain", best >= TIER_MATRIX ? "wmma, " : "",
                     best >= TIER_DOT ? "dot or " : "");
        return KEEL_ERROR_ARGUMENT;
    }
    driver_info runtime;
    if (!hip_locate_runtimes(&runtime, 1))
        return FAIL(err, KEEL_ERROR_DEVICE,
                    "install HIP's runtime, which needs no GPU, or set ROCM_PATH to its folder",
                    "kernels for %s are compiled by ROCm 5.7 to 7, and none was found",
                    gfx_name(chip).text);
    TRY(hip_locate_compiler(runtime.library, &settings.compiler, err));
    gpu_exporter exporter = {.traits = hip_traits(chip, settings.tier, 1),
                             .suffix = ".hsaco",
                             .make_code = make_code,
                             .context = &settings};
    return gpu_export(&exporter, order, err);
}
