#include "backend/cuda/ptx.h"

#include <stdlib.h>

#include "backend/cuda/ptx_files.h"

/* Graphs keep the overlap of their kernels only from CUDA 12.3. */
static const ptx_variant variants[] = {
    {.name = "wgmma-persistent",
     .tier = TIER_MATRIX,
     .capability = 90,
     .driver_version = 12030,
     .overlaps = true,
     .has_wgmma = true,
     .is_persistent = true},
    {.name = "mma-persistent",
     .tier = TIER_MATRIX,
     .capability = 100,
     .driver_version = 12030,
     .overlaps = true,
     .is_persistent = true},
    {.name = "wgmma",
     .tier = TIER_MATRIX,
     .capability = 90,
     .driver_version = 12030,
     .overlaps = true,
     .has_wgmma = true},
    {.name = "mma-overlap",
     .tier = TIER_MATRIX,
     .capability = 90,
     .driver_version = 12030,
     .overlaps = true},
    {.name = "mma", .tier = TIER_MATRIX, .capability = 80, .driver_version = 11000},
    {.name = "dp4a", .tier = TIER_DOT, .capability = 61, .driver_version = 9000},
    {.name = "plain", .tier = TIER_PLAIN, .capability = 50, .driver_version = 9000},
};

const ptx_variant *ptx_variant_at(size_t index) {
    return index < COUNT_OF(variants) ? &variants[index] : NULL;
}

static const ptx_file *file_of(gpu_kernel_id id) {
    const ptx_file *file = ptx_files;
    while (strcmp(file->name, gpu_kernel_name(id)) != 0) file++;
    return file;
}

static bool has_phase(gpu_kernel_id id) {
    return file_of(id)->phase;
}

gpu_traits ptx_traits(const ptx_variant *variant, size_t processors) {
    bool has_mma = variant->tier == TIER_MATRIX;
    return (gpu_traits){.tier = variant->tier,
                        .processors = processors,
                        .tiled_head_size = has_mma ? MAX_TILED_HEAD : 0,
                        .has_mma = has_mma,
                        .has_tasks = !has_mma,
                        .never_tiles_attention = variant->tier == TIER_PLAIN,
                        .has_wgmma = variant->has_wgmma,
                        .overlaps = variant->overlaps,
                        .has_phase = variant->is_persistent ? has_phase : NULL};
}

static const char last_heading[] = ".address_size 64\n";

static bool skip(const char **text, const char *start) {
    bool is_there = strncmp(*text, start, strlen(start)) == 0;
    if (is_there) *text += strlen(start);
    return is_there;
}

/* Copies the text after its heading, with what each marker that kernels/platform_ptx.h left stands
 * for. `kind` is a phase's. */
static void write_body(const ptx_variant *variant, const gpu_kernel_key *key, size_t kind,
                       const char *source, strbuf *text) {
    source = strstr(source, last_heading) + strlen(last_heading);
    for (const char *marker; (marker = strstr(source, "KEEL_"));) {
        strbuf_append(text, source, (size_t)(marker - source));
        source = marker;
        if (skip(&source, "KEEL_PHASE")) {
            strbuf_printf(text, "keel_phase_%zu", kind);
        } else if (skip(&source, "KEEL_CONSTANT_")) {
            char *rest;
            strbuf_printf(text, "%u", key->constants[strtoul(source, &rest, 10)]);
            source = rest;
        } else {
            source += strlen("KEEL_OVERLAP");
            /* It starts a comment, which a new line ends. */
            if (variant->overlaps) strbuf_putc(text, '\n');
        }
    }
    strbuf_puts(text, source);
}

static void write_name(const ptx_variant *variant, const gpu_kernel_key *key, strbuf *text) {
    strbuf_printf(text, "// keel %s %s", gpu_kernel_name(key->id), variant->name);
    for (size_t i = 0; i < GPU_CONSTANTS; i++) strbuf_printf(text, " %u", key->constants[i]);
    strbuf_putc(text, '\n');
}

static void write_heading(const ptx_variant *variant, const gpu_kernel_key *key, strbuf *text) {
    write_name(variant, key, text);
    const char *heading = strstr(file_of(key->id)->texts[variant->tier], ".version");
    if (variant->has_wgmma)
        strbuf_puts(text, ".version 8.0\n.target sm_90a\n");
    else if (variant->overlaps)
        strbuf_puts(text, ".version 8.0\n.target sm_90\n");
    else
        strbuf_append(text, heading, (size_t)(strstr(heading, last_heading) - heading));
    strbuf_printf(text, "%s.extern .shared .align %d .b8 keel_shared[];\n", last_heading,
                  key->id == KERNEL_TILES_WGMMA ? 1024 : 16);
}

void ptx_write(const ptx_variant *variant, const gpu_kernel_key *key, strbuf *text) {
    write_heading(variant, key, text);
    write_body(variant, key, 0, file_of(key->id)->texts[variant->tier], text);
}

void ptx_write_persistent(const ptx_variant *variant, const gpu_key_set *kinds, strbuf *text) {
    const gpu_kernel_key key = {.id = KERNEL_PERSISTENT};
    write_heading(variant, &key, text);
    for (size_t i = 0; i < kinds->count; i++) {
        write_name(variant, &kinds->keys[i], text);
        write_body(variant, &kinds->keys[i], i, file_of(kinds->keys[i].id)->phase, text);
    }
    for (size_t i = kinds->count; i < MAX_PHASE_KINDS; i++)
        strbuf_printf(text, ".func keel_phase_%zu() { ret; }\n", i);
    write_body(variant, &key, 0, file_of(key.id)->texts[variant->tier], text);
}
