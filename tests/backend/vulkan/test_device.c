/* A device's life on lavapipe: what a run costs, and how failures end. A test makes the driver
 * misbehave by replacing one of the device's functions. */
#include <stdio.h>

#include "backend/vulkan/device.h"
#include "backend/vulkan/vulkan.h"
#include "base/alloc.h"
#include "os/file.h"
#include "plan/place.h"
#include "support/devices.h"
#include "support/lavapipe.h"
#include "support/rig.h"
#include "support/unit.h"

static vulkan_device real;
static size_t calls, calls_to_fail;
static VkResult wait_result;

static vulkan_device *open_with(device_options options) {
    vulkan_device *vk = (vulkan_device *)open_lavapipe(options);
    real = *vk;
    calls = 0;
    return vk;
}

/* Two steps, of which the second reads the first's result. */
static sample *small_sample(void) {
    sample *s = sample_new("a gather and a scale");
    value_id ids = sample_ids(s, build_symbol(&s->b, 4), 1, 5);
    value_id x = build_gather(&s->b, sample_weight(s, TYPE_F32, 5, 7), ids);
    sample_output(s, build_scale(&s->b, x, 2));
    sample_finish(s);
    return s;
}

static void check_runs_right(const sample *s, device *dev) {
    results wanted = run_once(s, listed_device(0));
    check_same_bits(run_once(s, dev), &wanted, "Vulkan");
    results_free(&wanted);
}

TEST(only_the_chosen_driver_enters_the_process) {
    keel_error err;
    device_info info = find_vulkan_device("lvp");
    CHECK(info.kind == DEVICE_SOFTWARE && info.total_bytes >= info.free_bytes && info.free_bytes);
    CHECK(strstr(info.driver_version, "Mesa") && strcmp(info.name, "vulkan0") == 0);
    CHECK(strcmp(info.variants[info.variant_count - 1], "float") == 0);
    device *dev;
    CHECK_FAILS(vulkan_backend.open(&info, &(device_options){.variant = "abacus"}, &dev, &err),
                KEEL_ERROR_ARGUMENT, "abacus");
    CHECK_OK(vulkan_backend.open(&info, &(device_options){0}, &dev, &err));
    strbuf maps = {0};
    CHECK_OK(file_read("/proc/self/maps", GIB, &maps, &err));
    CHECK(strstr(maps.data, "libvulkan_lvp"));
    for (const char *at = maps.data; (at = strstr(at, "/libvulkan")); at++)
        CHECK_THAT(strncmp(at, "/libvulkan_lvp", 14) == 0, "%.30s is loaded", at);
    strbuf_free(&maps);
    close_device(dev);
    info.uuid[0] = 'x';
    CHECK_FAILS(vulkan_backend.open(&info, &(device_options){0}, &dev, &err), KEEL_ERROR_DEVICE,
                "no longer there");
}

static VKAPI_ATTR void VKAPI_CALL omit_barrier(VkCommandBuffer commands, VkPipelineStageFlags from,
                                               VkPipelineStageFlags to, VkDependencyFlags flags,
                                               uint32_t count, const VkMemoryBarrier *barriers,
                                               uint32_t buffer_count,
                                               const VkBufferMemoryBarrier *buffers,
                                               uint32_t image_count,
                                               const VkImageMemoryBarrier *images) {
    if (from != VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT)
        real.CmdPipelineBarrier(commands, from, to, flags, count, barriers, buffer_count, buffers,
                                image_count, images);
}

TEST(the_layers_see_a_missing_barrier_and_a_wrong_call) {
    vulkan_device *vk = open_with((device_options){0});
    sample *s = small_sample();
    check_runs_right(s, &vk->base);
    CHECK(!take_layer_messages("Vulkan"));
    vk->CmdPipelineBarrier = omit_barrier;
    rig r = rig_open(s, &vk->base, NULL);
    CHECK(take_layer_messages("SYNC-HAZARD-READ"));
    VkFence fence;
    if (vk->CreateFence(vk->handle,
                        &(VkFenceCreateInfo){VK_STRUCTURE_TYPE_FENCE_CREATE_INFO, NULL, 64}, NULL,
                        &fence) == VK_SUCCESS)
        vk->DestroyFence(vk->handle, fence, NULL);
    CHECK(take_layer_messages("VUID-VkFenceCreateInfo-flags"));
    rig_close(&r);
    sample_free(s);
    close_device(&vk->base);
}

static VKAPI_ATTR VkResult VKAPI_CALL watch_wait(VkDevice handle, uint32_t count,
                                                 const VkFence *fences, VkBool32 all,
                                                 uint64_t timeout) {
    calls++;
    CHECK(timeout < UINT64_MAX / 1000);
    VkResult result = real.WaitForFences(handle, count, fences, all, timeout);
    return wait_result ? wait_result : result;
}

TEST(a_run_on_a_discrete_device_is_one_submit_and_one_wait) {
    keel_error err;
    vulkan_device *vk = open_with((device_options){0});
    vk->policy.shares_memory = false;
    sample *s = small_sample();
    rig r = rig_open(s, &vk->base, NULL);
    results wanted = run_once(s, listed_device(0));

    /* Any other call into the driver would crash. */
    vulkan_device whole = *vk;
#define FORBID(name) vk->name = NULL;
    VULKAN_DEVICE_FUNCTIONS(FORBID)
    vk->QueueSubmit = real.QueueSubmit;
    vk->ResetFences = real.ResetFences;
    vk->WaitForFences = watch_wait;
    for (size_t run = 1; run <= 3; run++) {
        CHECK_OK(executable_write(r.exe, 0, s->contents[0], 4, &err));
        check_same_bits(rig_run(&r, s->graph->bounds), &wanted, "a replay");
        CHECK(calls == run);
    }
    *vk = whole;
    results_free(&wanted);
    rig_close(&r);
    sample_free(s);
    close_device(&vk->base);
}

enum { TANGLE_NODES = 24 };

/* Each node reads any of the last few results, so values cross late, twice, and onto each other's
 * memory. */
static sample *tangle(unsigned seed) {
    sample *s = sample_new("tangle %u", seed);
    value_id made[1 + TANGLE_NODES] = {sample_floats(s, build_symbol(&s->b, 5), 20)};
    for (size_t i = 1; i <= TANGLE_NODES; i++) {
        value_id other = made[i - 1 - sample_pick(s, MIN(i, 6))];
        made[i] = sample_pick(s, 3) ? build_add(&s->b, made[i - 1], other)
                                    : build_scale(&s->b, other, -0.5f);
    }
    sample_output(s, made[TANGLE_NODES / 2]);
    sample_output(s, made[TANGLE_NODES]);
    sample_finish(s);
    return s;
}

static size_t count_parts_on_gpus(const placement *where) {
    const graph_node *nodes = where->graph->nodes;
    size_t parts = 0;
    for (size_t i = 0; i < where->graph->node_count; i++)
        parts += nodes[i].op != OP_COPY && place_of_node(where, i) != HOST &&
                 (i == 0 || nodes[i - 1].op == OP_COPY ||
                  place_of_node(where, i - 1) != place_of_node(where, i));
    return parts;
}

TEST(copies_between_devices_cost_no_wait_of_their_own) {
    keel_error err;
    device *devices[MAX_PLACES] = {listed_device(0)};
    for (size_t i = 1; i <= 2; i++) {
        vulkan_device *vk = open_with((device_options){0});
        vk->policy.shares_memory = false;
        vk->WaitForFences = watch_wait;
        devices[i] = &vk->base;
    }
    for (unsigned seed = 0; seed < 12; seed++) {
        sample *s = tangle(seed);
        uint8_t wanted[TANGLE_NODES];
        for (size_t i = 0; i < TANGLE_NODES; i++)
            wanted[i] = i && sample_pick(s, 3) ? wanted[i - 1] : (uint8_t)sample_pick(s, 3);
        placed_graph *placed;
        CHECK_OK(place_graph(s->graph, devices, wanted, &placed, &err));
        rig one = rig_open(s, devices[HOST], NULL),
            several = rig_load_placed(s, &placed->where, false);
        rig_plan(&several, NULL);
        for (symbol_sizes sizes = {{1}}; sizes.of[0] <= 5; sizes.of[0] += 2) {
            results right = rig_run(&one, sizes);
            calls = 0;
            check_same_bits(rig_run(&several, sizes), &right, "placement");
            CHECK(calls == count_parts_on_gpus(&placed->where));
            results_free(&right);
        }
        rig_close(&one);
        rig_close(&several);
        placed_graph_free(placed);
        sample_free(s);
    }
    close_device(devices[1]);
    close_device(devices[2]);
}

static void check_failure_lasts(VkResult result, const char *words) {
    keel_error err;
    vulkan_device *vk = open_with((device_options){0});
    sample *s = small_sample();
    rig r = rig_open(s, &vk->base, NULL);
    vk->WaitForFences = watch_wait;
    wait_result = result;
    CHECK_FAILS(executable_run(r.exe, &s->graph->bounds, &err), KEEL_ERROR_DEVICE, words);
    wait_result = VK_SUCCESS;
    device_buffer *buffer;
    CHECK_FAILS(executable_run(r.exe, &s->graph->bounds, &err), KEEL_ERROR_DEVICE, words);
    CHECK_FAILS(executable_write(r.exe, 0, s->contents[0], 4, &err), KEEL_ERROR_DEVICE, words);
    CHECK_FAILS(vulkan_backend.allocate(&vk->base, 64, &buffer, &err), KEEL_ERROR_DEVICE, words);
    CHECK(vk->hung == (result == VK_TIMEOUT));
    vk->hung = false; /* the work did end, and the layers would report what is left behind */
    rig_close(&r);
    sample_free(s);
    close_device(&vk->base);
}

TEST(a_lost_or_hung_device_is_an_error_from_then_on) {
    check_failure_lasts(VK_ERROR_DEVICE_LOST, "was lost");
    check_failure_lasts(VK_TIMEOUT, "did not finish");
}

static VKAPI_ATTR VkResult VKAPI_CALL refuse_memory(VkDevice handle,
                                                    const VkMemoryAllocateInfo *info,
                                                    const VkAllocationCallbacks *allocator,
                                                    VkDeviceMemory *memory) {
    if (++calls >= calls_to_fail) return VK_ERROR_OUT_OF_DEVICE_MEMORY;
    return real.AllocateMemory(handle, info, allocator, memory);
}

static keel_status load_and_free(const sample *s, device *dev, keel_error *err) {
    rig r = {0};
    plan_options options = {.bounds = s->graph->bounds};
    keel_status status = weights_create(dev, s->graph, false, &r.weights, err);
    if (status == KEEL_OK) status = weights_load(r.weights, s->sources, (progress_handler){0}, err);
    if (status == KEEL_OK) status = states_create(dev, s->graph, &r.states, err);
    if (status == KEEL_OK) status = executable_create(r.weights, r.states, &options, &r.exe, err);
    rig_close(&r);
    return status;
}

/* The layers report any object that is left when the device closes. */
TEST(every_allocation_may_fail) {
    keel_error err;
    vulkan_device *vk = open_with((device_options){0});
    vk->policy.shares_memory = false;
    vk->policy.block_bytes = 320;
    sample *s = small_sample();
    vk->AllocateMemory = refuse_memory;
    for (calls_to_fail = 1; calls = 0, load_and_free(s, &vk->base, &err) != KEEL_OK;
         calls_to_fail++)
        CHECK_FAILS(err.status, KEEL_ERROR_MEMORY, "vulkan0 is out of memory: a block of");
    CHECK(calls_to_fail > 5);
    vk->AllocateMemory = real.AllocateMemory;
    for (long nth = 1;; nth++) {
        mem_fail_nth(nth);
        keel_status status = load_and_free(s, &vk->base, &err);
        if (mem_fail_nth(0)) break;
        CHECK_THAT(status == KEEL_ERROR_MEMORY, "allocation %ld gave status %d", nth, status);
    }
    check_runs_right(s, &vk->base);
    sample_free(s);
    close_device(&vk->base);
}

TEST(more_than_the_heap_is_refused_before_the_driver_is_asked) {
    keel_error err;
    vulkan_device *vk = open_with((device_options){0});
    device_buffer *buffer;
    CHECK_FAILS(vulkan_backend.allocate(&vk->base, SIZE_MAX / 4, &buffer, &err), KEEL_ERROR_MEMORY,
                "in all");
    vk->physical.has_budget = false;
    vk->physical.memory.memoryHeaps[0].size = 3 * MIB;
    vk->policy.block_bytes = 2 * MIB;
    CHECK_FAILS(vulkan_backend.allocate(&vk->base, 4 * MIB, &buffer, &err), KEEL_ERROR_MEMORY,
                "with 1.0 MiB free");
    CHECK_OK(vulkan_backend.allocate(&vk->base, 3 * MIB, &buffer, &err));
    vulkan_backend.release(&vk->base, buffer);
    close_device(&vk->base);
}

/* Returns the bytes that the device started from, and leaves the file's contents in `file`. */
static size_t run_with_cache(const sample *s, test_path *path, strbuf *file) {
    keel_error err;
    vulkan_device *vk = open_with((device_options){.cache_folder = scratch_path("a/cache").text});
    CHECK(vk->pipeline_count == 0);
    check_runs_right(s, &vk->base);
    CHECK(vk->pipeline_count == 3);
    snprintf(path->text, sizeof path->text, "a/cache%s", strrchr(vk->cache_path, '/'));
    strbuf_truncate(file, 0);
    CHECK_OK(file_read(vk->cache_path, GIB, file, &err));
    close_device(&vk->base);
    return real.cache_bytes;
}

TEST(the_pipeline_cache_is_used_only_when_whole) {
    sample *s = small_sample();
    test_path path;
    strbuf file = {0};
    CHECK(run_with_cache(s, &path, &file) == 0);
    CHECK(run_with_cache(s, &path, &file) > 0);
    /* The format, the shaders' hash, and the driver's data; then a file cut short. */
    static const size_t places[] = {0, 8, 34};
    for (size_t i = 0; i <= COUNT_OF(places); i++) {
        if (i < COUNT_OF(places)) file.data[places[i]] ^= 1;
        scratch_file(path.text, file.data, file.size - (i == COUNT_OF(places)));
        CHECK(run_with_cache(s, &path, &file) == 0);
    }
    CHECK(run_with_cache(s, &path, &file) > 0);

    /* A folder that cannot be made costs only the cache. */
    vulkan_device *vk =
        open_with((device_options){.cache_folder = scratch_file("file", "", 0).text});
    check_runs_right(s, &vk->base);
    close_device(&vk->base);
    strbuf_free(&file);
    sample_free(s);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(only_the_chosen_driver_enters_the_process), /* before any layer is on */
        cmocka_unit_test(the_layers_see_a_missing_barrier_and_a_wrong_call),
        cmocka_unit_test(a_run_on_a_discrete_device_is_one_submit_and_one_wait),
        cmocka_unit_test(copies_between_devices_cost_no_wait_of_their_own),
        cmocka_unit_test(a_lost_or_hung_device_is_an_error_from_then_on),
        cmocka_unit_test(every_allocation_may_fail),
        cmocka_unit_test(more_than_the_heap_is_refused_before_the_driver_is_asked),
        cmocka_unit_test(the_pipeline_cache_is_used_only_when_whole),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
