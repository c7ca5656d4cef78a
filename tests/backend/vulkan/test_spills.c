/* RADV's null device runs AMD's real shader compiler with no GPU. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "backend/vulkan/pipelines.h"
#include "backend/vulkan/products.h"
#include "backend/vulkan/step.h"
#include "backend/vulkan/vulkan.h"
#include "support/lavapipe.h"
#include "support/unit.h"

typedef struct {
    vulkan_device *vk;
    const char *type;
    uint64_t most_registers[SHADER_COUNT]; /* zero for a shader not yet compiled */
} survey;

static void check_kernel(survey *s, kernel_key key) {
    keel_error err;
    VkPipelineExecutableInfoKHR info = {.sType = VK_STRUCTURE_TYPE_PIPELINE_EXECUTABLE_INFO_KHR};
    CHECK_OK(pipeline_for(s->vk, &key, &info.pipeline, &err));
    VkPipelineExecutableStatisticKHR figures[64];
    uint32_t count = COUNT_OF(figures), checked = 0;
    for (uint32_t i = 0; i < count; i++)
        figures[i] = (VkPipelineExecutableStatisticKHR){
            .sType = VK_STRUCTURE_TYPE_PIPELINE_EXECUTABLE_STATISTIC_KHR};
    PFN_vkGetPipelineExecutableStatisticsKHR ask =
        (PFN_vkGetPipelineExecutableStatisticsKHR)s->vk->driver.GetDeviceProcAddr(
            s->vk->handle, "vkGetPipelineExecutableStatisticsKHR");
    CHECK(ask && ask(s->vk->handle, &info, &count, figures) == VK_SUCCESS);
    for (const VkPipelineExecutableStatisticKHR *f = figures; f < figures + count; f++) {
        uint64_t *most = &s->most_registers[key.shader];
        if (strcmp(f->name, "VGPRs") == 0) *most = MAX(*most, f->value.u64);
        if (!strstr(f->name, "Spilled") && strcmp(f->name, "Scratch size") != 0) continue;
        checked++;
        CHECK_THAT(f->value.u64 == 0, "%s (%s, mode %u, aligned %u, batch %u): %s is %zu",
                   vulkan_shaders[key.shader].name, s->type, key.constants[CONSTANT_MODE],
                   key.constants[CONSTANT_ALIGNED], key.constants[CONSTANT_BATCH], f->name,
                   (size_t)f->value.u64);
    }
    CHECK(checked == 3);
}

static kernel_key key_of(shader_id shader, uint32_t mode, bool aligned, uint32_t batch) {
    return (kernel_key){shader,
                        {[CONSTANT_THREADS] = THREADS,
                         [CONSTANT_MODE] = mode,
                         [CONSTANT_ALIGNED] = aligned,
                         [CONSTANT_BATCH] = batch}};
}

static void check_with_decoder(survey *s, const row_layout *layout, kernel_key key) {
    set_decoder_constants(layout, &key);
    s->type = layout->type->name;
    check_kernel(s, key);
}

static void check_tiles(survey *s, const row_layout *layout, shader_id shader, bool aligned) {
    kernel_key key = key_of(shader, 0, aligned, 0);
    shape_tiles(s->vk, &key);
    check_with_decoder(s, layout, key);
}

/* `form` has a bit each for paired, aligned, and several items. */
static void check_vectors(survey *s, const row_layout *layout, shader_id shader, uint32_t form) {
    bool alone = !(form & 4);
    kernel_key key = key_of(shader, form & 1, form & 2, alone && (form & 3));
    shape_vectors(s->vk, layout, alone, &key);
    check_with_decoder(s, layout, key);
}

static void check_products(survey *s, const type_info *type) {
    row_layout layout = row_layout_of(type->type, 4096);
    check_with_decoder(s, &layout, key_of(SHADER_GATHER, 0, false, 0));
    if (type->decode) check_tiles(s, &layout, SHADER_MATMUL_DOT, false);
    if (type->decode && s->vk->variant == VARIANT_MATRIX)
        check_tiles(s, &layout, SHADER_MATMUL_MATRIX, false);
    for (uint32_t i = 0; i < 2; i++)
        if (in_test_share()) check_tiles(s, &layout, SHADER_MATMUL, i);
    for (uint32_t form = 0; form < 8; form++) {
        if ((form == 2 && !type->decode) || in_test_share())
            check_vectors(s, &layout, SHADER_MATVEC, form);
        if (type->decode && (form == 2 || in_test_share()))
            check_vectors(s, &layout, SHADER_MATVEC_DOT, form);
    }
}

static void check_states(survey *s, uint32_t type) {
    static const char *const names[] = {"F32", "F16", "Q8_0", "Q4_0", "Q4_1"};
    s->type = names[type];
    for (uint32_t i = 0; i < 3 + 8; i++) {
        kernel_key key = i < 3 ? key_of(SHADER_HEADS, i, false, 0)
                               : key_of(SHADER_ATTENTION, i & 1, i & 2, i & 4 ? 8 : 4);
        key.constants[CONSTANT_KEY_TYPE] = key.constants[CONSTANT_VALUE_TYPE] = type;
        key.constants[CONSTANT_AHEAD] = (uint32_t)s->vk->shapes.ahead;
        bool usual = i < 3 || i % 4 == 2;
        if (usual || in_test_share()) check_kernel(s, key);
    }
}

static void check_attention_tiles(survey *s, uint32_t type) {
    static const size_t sizes[][2] = {{128, 128}, {64, 64}, {256, 256}, {512, 512}, {576, 512}};
    kernel_variant best = s->vk->variant;
    for (size_t i = 0; i < 2 * COUNT_OF(sizes); i++) {
        if ((i % 2 && best != VARIANT_MATRIX) || !((i < 2 && type == STATE_F16) || in_test_share()))
            continue;
        const size_t *size = sizes[i / 2];
        kernel_key key = key_of(SHADER_ATTENTION, 0, true, 0);
        key.constants[CONSTANT_KEY_TYPE] = key.constants[CONSTANT_VALUE_TYPE] = type;
        key.constants[CONSTANT_LATENT] = size[0] != size[1];
        s->vk->variant = i % 2 ? VARIANT_MATRIX : VARIANT_FLOAT;
        CHECK(shape_attention_tile(s->vk, size[0], size[1], 64, &key));
        check_kernel(s, key);
    }
    s->vk->variant = best;
}

static void check_scans(survey *s) {
    for (uint32_t i = 0; i < 3; i++) {
        kernel_key key = key_of(SHADER_SCAN, i > 0, false, 0);
        key.constants[CONSTANT_KEY_SIZE] = i < 2 ? 128 : MAX_SCAN_SIZE;
        key.constants[CONSTANT_VALUE_SIZE] = 128;
        check_kernel(s, key);
    }
}

static void check_family(const char *family) {
    keel_error err;
    setenv("RADV_FORCE_FAMILY", family, 1);
    device_info info = find_vulkan_device("radeon");
    device *dev;
    CHECK_OK(vulkan_backend.open(&info, &(device_options){0}, &dev, &err));
    survey s = {.vk = (vulkan_device *)dev, .type = "F32"};
    s.vk->policy.keeps_statistics = true;
    for (uint32_t mode = MAP_COPY; mode < MAP_ACTIVATION + ACTIVATION_COUNT; mode++)
        if (mode != MAP_SNAKE) check_kernel(&s, key_of(SHADER_MAP, mode, false, 0));
    check_kernel(&s, key_of(SHADER_POINTWISE, MAP_SNAKE, false, 0));
    static const shader_id plain[] = {SHADER_NORM,       SHADER_COMBINE, SHADER_ROUTE,
                                      SHADER_ROUND,      SHADER_CONV,    SHADER_LAYER_NORM,
                                      SHADER_SHORT_CONV, SHADER_TOP_K,   SHADER_REDUCE,
                                      SHADER_TOP_BLOCKS, SHADER_HADAMARD};
    for (size_t i = 0; i < 2 * COUNT_OF(plain); i++)
        check_kernel(&s, key_of(plain[i / 2], 0, i % 2, 0));
    check_kernel(&s, key_of(SHADER_TOP_BLOCKS, 1, false, 0));
    check_kernel(&s, key_of(SHADER_CAUSAL_CONV, MAP_ACTIVATION, false, 0));
    check_scans(&s);
    for (uint32_t type = STATE_F32; type <= STATE_Q4_1; type++) {
        check_states(&s, type);
        if (type != STATE_F32) check_attention_tiles(&s, type);
    }
    for (size_t i = 0; type_info_at(i); i++)
        if (type_info_at(i)->type != TYPE_I32) check_products(&s, type_info_at(i));

    /* Only a newer RADV than Debian 12's has cooperative matrices, and not for navi23. */
    for (shader_id id = 0; id < SHADER_COUNT; id++) {
        bool has_matrices = id == SHADER_MATMUL_MATRIX || id == SHADER_ATTENTION_MATRIX;
        if (has_matrices && s.vk->variant != VARIANT_MATRIX) continue;
        CHECK_THAT(s.most_registers[id], "%s was not compiled", vulkan_shaders[id].name);
        printf("%s: %s takes up to %zu registers\n", family, vulkan_shaders[id].name,
               (size_t)s.most_registers[id]);
    }
    vulkan_backend.close(dev);
}

TEST(no_shader_spills_on_navi23) {
    check_family("navi23");
}

TEST(no_shader_spills_on_gfx1100) {
    /* Mesa has renamed it since Debian 12, and ends the process on a name that it lacks. */
    setenv("RADV_FORCE_FAMILY", "navi23", 1);
    device_info info = find_vulkan_device("radeon");
    const char *version = strstr(info.driver_version, "Mesa ");
    check_family(version && strtod(version + 5, NULL) < 23.25 ? "gfx1100" : "navi31");
}

int main(void) {
    setenv("MESA_SHADER_CACHE_DISABLE", "true", 1);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(no_shader_spills_on_navi23),
        cmocka_unit_test(no_shader_spills_on_gfx1100),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
