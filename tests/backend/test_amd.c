#include <stdio.h>
#include <sys/stat.h>

#include "backend/amd_topology.h"
#include "base/random.h"
#include "support/unit.h"

static gfx_version named(const char *name) {
    gfx_version version;
    CHECK_THAT(gfx_parse_name(slice_of(name), &version), "%s", name);
    return version;
}

TEST(names_are_hexadecimal_and_overrides_decimal) {
    assert_string_equal(gfx_override_text(named("gfx90c")).text, "9.0.12");
    assert_string_equal(gfx_override_text(named("gfx1151")).text, "11.5.1");
    assert_string_equal(gfx_name((gfx_version){9, 0, 10}).text, "gfx90a");
    static const char *const others[] = {"gxf1032", "gfx10",   "gfx10300", "gfx9-generic",
                                         "gfxa00",  "gfx090c", "gfx906:",  ""};
    gfx_version version;
    for (size_t i = 0; i < COUNT_OF(others); i++)
        CHECK_THAT(!gfx_parse_name(slice_of(others[i]), &version), "%s", others[i]);
    assert_string_equal(gfx_generic_name(named("gfx1032")), "gfx10-3-generic");
    CHECK(!gfx_generic_name(named("gfx90a")));
}

/* ROCm's rule is a call of sscanf, so the C library is the reference. */
TEST(overrides_parse_as_sscanf_does) {
    static const char *const pieces[] = {"10", "3", "0", "64", "256", " ", "+", "-", "a", "\r", ""};
    rng random = {1};
    int accepted = 0;
    for (int round = 0; round < 50000; round++) {
        char value[64], extra;
        const char *p[5];
        for (int i = 0; i < 5; i++) p[i] = pieces[rng_below(&random, COUNT_OF(pieces))];
        snprintf(value, sizeof value, "%s%s.%s%s%s%s", p[0], p[1], p[2], round % 9 ? "." : "", p[3],
                 round % 2 ? p[4] : "");
        unsigned a, b, c;
        bool wanted =
            sscanf(value, "%u.%u.%u%c", &a, &b, &c, &extra) == 3 && a < 64 && b < 256 && c < 256;
        gfx_version got;
        CHECK_THAT(gfx_parse_override(value, &got) == wanted, "'%s'", value);
        if (wanted) CHECK(gfx_equal(got, (gfx_version){a, b, c}));
        accepted += wanted;
    }
    CHECK(accepted > 100);
}

TEST(safety_follows_the_feature_sets) {
    static const struct {
        const char *code, *chip;
        gfx_safety safety;
    } cases[] = {
        {"gfx1030", "gfx1032", GFX_SAFE},   {"gfx900", "gfx90c", GFX_SAFE},
        {"gfx900", "gfx906", GFX_UNSAFE},   {"gfx1010", "gfx1012", GFX_SAFE},
        {"gfx1012", "gfx1010", GFX_UNSAFE}, {"gfx1030", "gfx1010", GFX_UNSAFE},
        {"gfx1100", "gfx1103", GFX_RISKY},  {"gfx1100", "gfx1101", GFX_SAFE},
        {"gfx1102", "gfx1103", GFX_SAFE},   {"gfx1103", "gfx1102", GFX_RISKY},
        {"gfx1101", "gfx1100", GFX_RISKY},  {"gfx1150", "gfx1151", GFX_SAFE},
        {"gfx1151", "gfx1150", GFX_RISKY},  {"gfx1100", "gfx1151", GFX_RISKY},
        {"gfx1150", "gfx1100", GFX_UNSAFE}, {"gfx1200", "gfx1201", GFX_SAFE},
        {"gfx908", "gfx90a", GFX_UNSAFE},   {"gfx1030", "gfx90c", GFX_UNSAFE},
        {"gfx1100", "gfx1190", GFX_RISKY},  {"gfx1190", "gfx1190", GFX_SAFE},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        CHECK_THAT(gfx_safety_on(named(cases[i].code), named(cases[i].chip), NULL) ==
                       cases[i].safety,
                   "%s on %s", cases[i].code, cases[i].chip);
}

TEST(only_safe_overrides_are_offered) {
    gfx_version target;
    CHECK(gfx_safe_override(named("gfx1032"), 0, &target) && gfx_equal(target, named("gfx1030")));
    CHECK(gfx_safe_override(named("gfx1103"), 0, &target) && gfx_equal(target, named("gfx1102")));
    CHECK(!gfx_safe_override(named("gfx1103"), 1, &target));
    CHECK(!gfx_safe_override(named("gfx906"), 0, &target));
}

static void write_node(int index, const char *properties) {
    char name[128];
    snprintf(name, sizeof name, "host/sys/devices/virtual/kfd/kfd/topology/nodes/%d/properties",
             index);
    scratch_file(name, properties, strlen(properties));
}

/* The context is names and values in turn. */
static const char *from_list(const char *name, const void *context) {
    for (const char *const *at = context; *at; at += 2)
        if (strcmp(*at, name) == 0) return at[1];
    return NULL;
}

TEST(nodes_count_cpus_and_skip_gpus_without_a_render_device) {
    write_node(0, "cpu_cores_count 16\nsimd_count 0\ngfx_target_version 0\n");
    write_node(1, "simd_count 4\ngfx_target_version 100306\ndrm_render_minor 128\n");
    write_node(2, "simd_count 64\nsimd_per_cu 2\ngfx_target_version 100302\nlocation_id 769\n"
                  "drm_render_minor 129\nunique_id 18446744073709551615\n");
    write_node(3,
               "simd_count 32\ngfx_target_version 90002\ndevice_id 5686\ndrm_render_minor 130\n");
    scratch_file("host/dev/dri/renderD129", "", 0);
    CHECK(chmod(scratch_file("host/dev/dri/renderD130", "", 0).text, 0444) == 0);
    amd_topology topology;
    amd_topology_read(scratch_path("host").text, &topology);
    const amd_gpu *gpus = topology.gpus;
    CHECK(topology.count == 3 && gpus[0].node == -1 && gpus[1].node == 1 && gpus[2].node == 2);
    CHECK(gpus[0].render == DEVICE_FILE_ABSENT && gpus[1].render == DEVICE_FILE_OPENS &&
          gpus[2].render == DEVICE_FILE_DENIED);
    CHECK(gfx_equal(gpus[1].chip, named("gfx1032")) && gfx_equal(gpus[2].chip, named("gfx90c")));
    CHECK(gpus[1].compute_units == 32 && gpus[1].unique_id == UINT64_MAX);
    assert_string_equal(gpus[1].pci_address, "0000:03:00.1");

    const char *variables[] = {"HSA_OVERRIDE_GFX_VERSION_1", "10.3.0", AMD_OVERRIDE, "gfx900",
                               NULL};
    amd_override own = amd_override_for(&gpus[1], from_list, variables),
                 plain = amd_override_for(&gpus[2], from_list, variables),
                 none = amd_override_for(&gpus[2], from_list, variables + 4);
    CHECK(!own.is_malformed && gfx_equal(own.presented, named("gfx1030")));
    assert_string_equal(own.variable, AMD_OVERRIDE "_1");
    CHECK(plain.is_malformed && gfx_equal(plain.presented, gpus[2].chip));
    CHECK(!none.variable[0] && !none.is_malformed && gfx_equal(none.presented, gpus[2].chip));

    amd_topology_read(scratch_path("nowhere").text, &topology);
    CHECK(topology.count == 0);
}

/* The ids are those of libhsakmt's topology.c: Barcelo, Renoir, Cezanne, Lucienne; then Picasso. */
TEST(renoir_s_kin_are_known_by_their_ids) {
    static const unsigned ids[] = {0x15e7, 0x1636, 0x1638, 0x164c, 0x15d8};
    for (size_t i = 0; i < COUNT_OF(ids); i++) {
        char text[100];
        snprintf(text, sizeof text, "simd_count 32\ngfx_target_version 90002\ndevice_id %u\n",
                 ids[i]);
        write_node(0, text);
        amd_topology topology;
        amd_topology_read(scratch_path("host").text, &topology);
        CHECK(gfx_equal(topology.gpus[0].chip, named(i < 4 ? "gfx90c" : "gfx902")));
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(names_are_hexadecimal_and_overrides_decimal),
        cmocka_unit_test(overrides_parse_as_sscanf_does),
        cmocka_unit_test(safety_follows_the_feature_sets),
        cmocka_unit_test(only_safe_overrides_are_offered),
        cmocka_unit_test(nodes_count_cpus_and_skip_gpus_without_a_render_device),
        cmocka_unit_test(renoir_s_kin_are_known_by_their_ids),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
