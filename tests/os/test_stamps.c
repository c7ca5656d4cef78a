#include "os/stamps.h"

#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "support/unit.h"

static gpu_hardware seen;

static bool hardware_changed(void) {
    uint64_t before = seen.stamp;
    seen = gpu_hardware_under(scratch_path("").text);
    return seen.stamp != before;
}

TEST(the_hardware_stamp_follows_gpus_and_nothing_else) {
    hardware_changed();
    scratch_file("dev/ttyUSB0", "", 0);
    scratch_file("dev/dri/card0", "", 0);
    CHECK(!hardware_changed() && !seen.node[0]);

    test_path node = scratch_file("dev/dri/renderD128", "", 0);
    CHECK(hardware_changed() && strcmp(seen.node, "/dev/dri/renderD128") == 0 && !seen.denied[0]);
    CHECK(chmod(node.text, 0) == 0);
    CHECK(hardware_changed());
    CHECK(strcmp(seen.denied, geteuid() == 0 ? "" : seen.node) == 0);
    CHECK(remove(node.text) == 0);
    CHECK(hardware_changed() && !seen.node[0]);

    static const char *const others[] = {"dev/nvidia1", "dev/dxg", "etc/ld.so.cache",
                                         "proc/sys/kernel/random/boot_id"};
    for (size_t i = 0; i < COUNT_OF(others); i++) {
        scratch_file(others[i], "1", 1);
        CHECK_THAT(hardware_changed() && !hardware_changed(), "%s", others[i]);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_hardware_stamp_follows_gpus_and_nothing_else)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
