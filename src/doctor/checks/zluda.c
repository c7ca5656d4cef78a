/* CUDA on an AMD GPU, through ZLUDA. */
#include "doctor/checks/checks.h"

enum { FIRST_MAJOR_WITH_ZLUDA = 10 };

static void advise_native_build(findings *out) {
    advise(out, "Use a ROCm build, which needs no translation:");
    command(out, "cmake -B build-hip -DGGML_HIP=ON && cmake --build build-hip");
    advise_vulkan_build(out);
}

static void advise_update(findings *out) {
    advise(out, "Update ZLUDA, and put its new folder first on the library path:");
    command(out,
            "export LD_LIBRARY_PATH=NEW_ZLUDA_FOLDER\"${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}\"");
}

void advise_on_zluda(findings *out, bool is_ggml, bool is_outdated) {
    if (is_ggml) advise_native_build(out);
    if (is_outdated) advise_update(out);
    if (!is_ggml) {
        advise(out,
               "Build without the kernels that use those instructions. With CUDA 12, PTX for an "
               "older GPU often does that:");
        command(out, "cmake -B build -DCMAKE_CUDA_ARCHITECTURES=61-virtual && cmake --build build");
        return;
    }
    advise(out, "Or stay on ZLUDA, with cuBLAS for products and no flash attention. A mixture of "
                "experts may still fail:");
    command(out, "cmake -B build -DGGML_CUDA=ON -DCMAKE_CUDA_ARCHITECTURES=86 "
                 "-DGGML_CUDA_FORCE_CUBLAS=ON -DGGML_CUDA_FA=OFF && cmake --build build");
}

/* ggml lists FORCE_CUBLAS among its features only if it was built with it. */
static bool forces_cublas(const program_file *file) {
    static const char feature[] = "FORCE_CUBLAS";
    slice constants = file->contents.constants;
    return constants.size && memmem(constants.data, constants.size, feature, sizeof feature);
}

static void check_instructions(const exam *e, const program_file *file) {
    if (!file->gaps || !file->gaps->bundles) return;
    bool avoids = forces_cublas(file), is_outdated = false;
    found(e->out, avoids ? SEVERITY_WARNING : SEVERITY_ERROR, "zluda-instruction-missing",
          "%s has kernels with PTX instructions that ZLUDA lacks", name_of(file));
    for (slice rest = slice_of(file->gaps->instructions), word; take_part(&rest, ' ', &word);) {
        bool came_later = !zluda_lacks(word, "");
        is_outdated |= came_later;
        evidence(e->out, "%.*s%s", SLICE_SHOWN(word),
                 came_later ? " (a newer ZLUDA has this one)" : "");
    }
    evidence(e->out,
             "they are in %zu of its %zu fat binaries; the table is of ZLUDA on " ZLUDA_TABLE_DATE,
             file->gaps->bundles, file->code->cuda_bundles);
    evidence(e->out, "ZLUDA drops such a kernel, and using it gives \"named symbol not found\"");
    if (!avoids) {
        advise_on_zluda(e->out, part_is_ggml(e->part), is_outdated);
        return;
    }
    evidence(e->out,
             "it was built with GGML_CUDA_FORCE_CUBLAS, so a dense model avoids most of them");
    advise(e->out, "Turn flash attention off:");
    command(e->out, "export LLAMA_ARG_FLASH_ATTN=off");
    advise_native_build(e->out);
}

static void check_file(const exam *e, const program_file *file) {
    if (file_is_named(file, "libcublas.") && file->contents.cuda_code.size) {
        found(e->out, SEVERITY_WARNING, "zluda-setup",
              "NVIDIA's cuBLAS loads in place of ZLUDA's, and has little that ZLUDA can translate");
        evidence(e->out, "it is found at %s", file->path);
        advise(e->out, "Let ZLUDA's auditor redirect it, whatever the program's run path says:");
        command(e->out, "export LD_AUDIT=%s/zluda_ld",
                shell_word(folder_of(e->part->libcuda.path), "ZLUDA_FOLDER").text);
    }
    if (!file->code) return;
    target_set ptx = 0;
    for (size_t i = 0; i < file->code->target_count; i++)
        ptx |= (target_set)(file->code->targets[i].kind == CODE_PTX) << i;
    size_t lacking = bundles_lacking(file, true, ptx);
    if (lacking) {
        found(e->out, SEVERITY_ERROR, "no-code-for-device",
              "%s lacks PTX, which is all that ZLUDA loads", name_of(file));
        show_targets(e, file, true, lacking);
        if (part_is_ggml(e->part)) advise_native_build(e->out);
        advise(e->out, "Build with PTX, which a \"-real\" architecture leaves out:");
        command(e->out, "cmake -B build -DCMAKE_CUDA_ARCHITECTURES=86 && cmake --build build");
    }
    check_instructions(e, file);
}

void check_zluda(const exam *e) {
    const cuda_library *zluda = &e->part->libcuda;
    long_text why;
    int release = part_cuda_release(e->part, &why);
    bool was_asked = e->host->libcuda.kind == LIBCUDA_ZLUDA && e->host->cuda_version > 0;
    int offered = was_asked ? e->host->cuda_version / 10 : zluda->zluda_release;
    if (offered && release > offered) {
        found(e->out, SEVERITY_ERROR, "driver-too-old",
              "the program needs CUDA %d, and this ZLUDA is from before it", release);
        evidence(e->out, "%s", why.text);
        evidence(e->out, "%s %s CUDA %d", zluda->path,
                 was_asked ? "says that it has" : "comes with cuBLAS only up to", offered);
        evidence(e->out, "it will say \"CUDA driver version is insufficient\"");
        advise_update(e->out);
        advise(e->out, "Or build the program with CUDA %d.", offered);
    }
    visible_gpus visible = visible_amd_gpus(e->host, false);
    for (size_t i = 0; i < visible.count; i++) {
        const amd_gpu *gpu = &e->host->amd.gpus[visible.gpus[i]];
        if (!gpu->chip.major || gpu->chip.major >= FIRST_MAJOR_WITH_ZLUDA) continue;
        found(e->out, visible.count == 1 ? SEVERITY_ERROR : SEVERITY_WARNING, "no-code-for-device",
              "ZLUDA makes no code for %s", amd_label(e->host, gpu).text);
        evidence(e->out, "it supports the Radeon RX 5000 and later");
        advise_native_build(e->out);
    }
    FOR_EACH_ENTRY (entry, e->part) {
        if (entry->file) check_file(e, entry->file);
    }
}
