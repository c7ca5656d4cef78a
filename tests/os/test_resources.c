#include "support/unit.h"

#include <sched.h>
#include <stdio.h>
#include <string.h>

#include "os/resources.h"

#define CGROUP "sys/fs/cgroup/"
#define EIGHT_GIB_FREE "MemTotal: 99999999 kB\nMemFree: 1 kB\nMemAvailable:    8388608 kB\n"

/* Writes a file of the machine named `root`. */
static void put(const char *root, const char *name, const char *text) {
    char path[256];
    snprintf(path, sizeof path, "%s/%s", root, name);
    scratch_file(path, text, strlen(text));
}

static int cores(const char *root) {
    return usable_cores_under(scratch_path(root).text);
}

static uint64_t memory(const char *root) {
    return usable_memory_under(scratch_path(root).text);
}

/* With one processor, every answer would be 1. */
static cpu_set_t several_processors(void) {
    cpu_set_t allowed;
    CHECK(sched_getaffinity(0, sizeof allowed, &allowed) == 0);
    if (CPU_COUNT(&allowed) < 2) skip();
    return allowed;
}

TEST(threads_of_one_core_count_once) {
    cpu_set_t allowed = several_processors();
    CHECK(cores("smt") == CPU_COUNT(&allowed));
    for (int cpu = 0; cpu < CPU_SETSIZE; cpu++) {
        char name[96];
        snprintf(name, sizeof name, "sys/devices/system/cpu/cpu%d/topology/thread_siblings_list",
                 cpu);
        if (CPU_ISSET(cpu, &allowed)) put("smt", name, cpu % 2 ? "0-1023\n" : "0,1-1023\n");
    }
    CHECK(cores("smt") == 1);
}

TEST(only_cores_in_the_affinity_mask_count) {
    cpu_set_t allowed = several_processors(), one;
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    CHECK(sched_setaffinity(0, sizeof one, &one) == 0);
    int counted = cores("bare");
    CHECK(sched_setaffinity(0, sizeof allowed, &allowed) == 0);
    CHECK(counted == 1);
}

TEST(a_version_2_quota_rounds_up_and_a_parents_holds_too) {
    cpu_set_t allowed = several_processors();
    put("cpu2", "proc/self/cgroup", "0::/outer/inner\n");
    put("cpu2", CGROUP "outer/inner/cpu.max", "max 100000\n");
    CHECK(cores("cpu2") == CPU_COUNT(&allowed));
    put("cpu2", CGROUP "outer/inner/cpu.max", "150000 100000\n");
    CHECK(cores("cpu2") == 2);
    put("cpu2", CGROUP "outer/cpu.max", "20000 100000\n");
    CHECK(cores("cpu2") == 1);
}

TEST(a_version_1_quota_is_found_at_a_containers_root) {
    cpu_set_t allowed = several_processors();
    put("cpu1", "proc/self/cgroup", "5:cpuset:/other\n4:cpu,cpuacct:/docker/abc\n");
    put("cpu1", CGROUP "cpu/other/cpu.max", "1 100000\n");
    put("cpu1", CGROUP "cpu/cpu.cfs_period_us", "100000\n");
    put("cpu1", CGROUP "cpu/cpu.cfs_quota_us", "-1\n");
    CHECK(cores("cpu1") == CPU_COUNT(&allowed));
    put("cpu1", CGROUP "cpu/cpu.cfs_quota_us", "100000\n");
    CHECK(cores("cpu1") == 1);
}

TEST(a_version_2_memory_limit_counts_file_cache_as_free) {
    put("mem2", "proc/meminfo", EIGHT_GIB_FREE);
    put("mem2", "proc/self/cgroup", "0::/outer/inner\n");
    put("mem2", CGROUP "outer/inner/memory.max", "max\n");
    CHECK(memory("mem2") == 8 * GIB);
    put("mem2", CGROUP "outer/memory.max", "1000\n");
    put("mem2", CGROUP "outer/memory.current", "700\n");
    put("mem2", CGROUP "outer/memory.stat", "anon 400\ninactive_file 200\nactive_file 50\n");
    CHECK(memory("mem2") == 550);
    put("mem2", CGROUP "outer/memory.current", "5000\n");
    CHECK(memory("mem2") == 0);
}

TEST(a_version_1_memory_limit_counts_file_cache_as_free) {
    put("mem1", "proc/meminfo", EIGHT_GIB_FREE);
    put("mem1", "proc/self/cgroup", "nonsense\n7:memory:/job\n0::/\n");
    put("mem1", CGROUP "memory/job/memory.limit_in_bytes", "9223372036854771712\n");
    CHECK(memory("mem1") == 8 * GIB);
    put("mem1", CGROUP "memory/job/memory.limit_in_bytes", "1000\n");
    put("mem1", CGROUP "memory/job/memory.usage_in_bytes", "700\n");
    put("mem1", CGROUP "memory/job/memory.stat",
        "active_file 1\ntotal_inactive_file 200\ntotal_active_file 50\n");
    CHECK(memory("mem1") == 550);
}

TEST(with_no_proc_the_installed_memory_is_taken) {
    CHECK(memory("bare") >= usable_memory() && usable_memory() > 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(threads_of_one_core_count_once),
        cmocka_unit_test(only_cores_in_the_affinity_mask_count),
        cmocka_unit_test(a_version_2_quota_rounds_up_and_a_parents_holds_too),
        cmocka_unit_test(a_version_1_quota_is_found_at_a_containers_root),
        cmocka_unit_test(a_version_2_memory_limit_counts_file_cache_as_free),
        cmocka_unit_test(a_version_1_memory_limit_counts_file_cache_as_free),
        cmocka_unit_test(with_no_proc_the_installed_memory_is_taken),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
