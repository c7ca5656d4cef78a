/* An ELF file, a HIP bundle, a CUDA fat binary, or the loader's cache. */
#include "doctor/checks/checks.h"
#include "doctor/formats/loader_cache.h"
#include "fuzz/support/fuzz.h"

static void check_inside(const char *text, slice bytes) {
    MUST(!text || (text >= bytes.data && text + strlen(text) < bytes.data + bytes.size));
}

static void check_code(const gpu_code *code) {
    size_t bundles = 0;
    for (size_t i = 0; i < code->group_count; i++) {
        bundles += code->groups[i].count;
        MUST(code->target_count == MAX_CODE_TARGETS ||
             !(code->groups[i].targets >> code->target_count));
    }
    MUST(bundles == code->hip_bundles + code->cuda_bundles);
    MUST(!bundles || targets_text(code).text[0]);
}

static void read_code(const binary *file) {
    gpu_code code = {0};
    if (passed(hip_bundles_read(file->hip_code, &code, &last_error)) &&
        passed(cuda_fatbins_read(file->cuda_code, &code, &last_error)))
        check_code(&code);
    char forms[256];
    zluda_gaps gaps;
    zluda_matrix_forms(file->constants, forms, sizeof forms);
    if (passed(zluda_scan_fatbins(file->cuda_code, forms, &gaps, &last_error)))
        MUST(!gaps.bundles == !gaps.instructions[0]);
}

void fuzz_one(slice input) {
    const char *name, *path;
    for (size_t i = 0; loader_cache_entry(input, i, &name, &path); i++) check_inside(path, input);
    binary file;
    if (!passed(binary_read(input, &file, &last_error))) return;
    const char *texts[] = {file.interpreter, file.soname, file.rpath, file.runpath};
    for (size_t i = 0; i < COUNT_OF(texts); i++) check_inside(texts[i], input);
    for (size_t i = 0; i < file.needed_count; i++) check_inside(file.needed[i], input);
    read_code(&file);
}
