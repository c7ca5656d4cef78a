/* Fails each allocation in turn, on the way from a model's file to an answer.
 *
 *     runtime_faults [BACKEND LIBRARY]
 *
 * With a driver from tests/drivers the model runs there, and the driver's allocations fail too. */
#include "support/unit.h"

#include <errno.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "base/alloc.h"
#include "base/json_parse.h"
#include "drivers/ledger.h"
#include "os/library.h"
#include "os/tree.h"
#include "runtime/batcher.h"
#include "support/faults.h"
#include "support/tiny_model.h"
#include "text/chat.h"

/* What is held. The linker sends keel's calls of these functions through here. */

static long blocks, mapped_pages;
static driver_ledger no_driver, *ledger = &no_driver;

/* NOLINTBEGIN(bugprone-reserved-identifier, bugprone-macro-parentheses) */
#define WRAP(result, name, parameters) \
    result __real_##name parameters;   \
    result __wrap_##name parameters;   \
    result __wrap_##name parameters

static void *counted(void *block) {
    blocks += block != NULL;
    return block;
}

WRAP(void *, calloc, (size_t count, size_t size)) {
    return counted(__real_calloc(count, size));
}

WRAP(void *, aligned_alloc, (size_t alignment, size_t size)) {
    return counted(__real_aligned_alloc(alignment, size));
}

WRAP(void *, realloc, (void *block, size_t size)) {
    return block ? __real_realloc(block, size) : counted(__real_realloc(NULL, size));
}

WRAP(void, free, (void *block)) {
    blocks -= block != NULL;
    __real_free(block);
}

WRAP(void *, mmap64, (void *at, size_t size, int access, int flags, int file, off_t offset)) {
    errno = ENOMEM;
    void *map = mem_must_fail() ? MAP_FAILED : __real_mmap64(at, size, access, flags, file, offset);
    if (map != MAP_FAILED && !(flags & MAP_FIXED)) mapped_pages += (long)ceil_div(size, 4 * KIB);
    return map;
}

WRAP(int, munmap, (void *at, size_t size)) {
    mapped_pages -= (long)ceil_div(size, 4 * KIB);
    return __real_munmap(at, size);
}

WRAP(int, pthread_create,
     (pthread_t * made, const pthread_attr_t *how, void *(*run)(void *), void *argument)) {
    return mem_must_fail() ? EAGAIN : __real_pthread_create(made, how, run, argument);
}
/* NOLINTEND(bugprone-reserved-identifier, bugprone-macro-parentheses) */

typedef struct {
    char text[128];
} holdings;

static holdings count_holdings(void) {
    keel_error err;
    strbuf names = {0};
    size_t files = 0;
    CHECK_OK(folder_names("/proc/self/fd", &names, &err));
    for (size_t at = 0; at < names.size; at++) files += !names.data[at];
    strbuf_free(&names);
    holdings held;
    snprintf(held.text, sizeof held.text, "%ld blocks, %ld pages, %zu files, %ld on the device",
             blocks, mapped_pages, files, ledger->held);
    return held;
}

/* The stages. Each can be undone after a failure too. */

enum { ANSWER_TOKENS = 2 };

static const backend *gpu_backend;
static driver_info driver;
static test_path model_path, cache_path;

static struct {
    gguf_file *file;
    model *m;
    tokenizer *vocab;
    chat_template *chat;
    piece_index *pieces;
} loaded;

static device_set devices;
static engine *compiled;

static struct {
    json_t *messages, *schema;
    token_list prompt;
    grammar *rules;
    grammar_matcher *matcher;
    sampler *chooser;
    batcher *batches;
} request;

/* Each token, and the bytes of its logits. */
static struct {
    token_id token;
    uint8_t logits[TINY_VOCAB * sizeof(float)];
} answer[ANSWER_TOKENS], right_answer[ANSWER_TOKENS];

static keel_status load(keel_error *err) {
    TRY(gguf_open(model_path.text, &loaded.file, err));
    TRY(model_open(loaded.file, &loaded.m, err));
    TRY(tokenizer_load(loaded.file, &loaded.vocab, err));
    TRY(chat_template_from_file(loaded.file, loaded.vocab, &loaded.chat, err));
    return piece_index_create(loaded.vocab, &loaded.pieces, err);
}

static void unload(void) {
    piece_index_free(loaded.pieces);
    chat_template_free(loaded.chat);
    tokenizer_free(loaded.vocab);
    model_close(loaded.m);
    gguf_close(loaded.file);
    memset(&loaded, 0, sizeof loaded);
}

/* The probe is left out for its time, and has a sweep of its own. */
static keel_status open_devices(keel_error *err) {
    TRY(devices_open(&(device_request){.names = "cpu", .threads = 2}, &devices, err));
    if (!gpu_backend) return KEEL_OK;
    device_info info;
    size_t count;
    TRY(gpu_backend->enumerate(&driver, &info, 1, &count, err));
    CHECK(count == 1);
    TRY(gpu_backend->open(&info, &(device_options){.cache_folder = cache_path.text}, devices.gpus,
                          err));
    devices.gpu_count = 1;
    return KEEL_OK;
}

static void close_devices(void) {
    devices_close(&devices);
}

/* A layer stays on the CPU, so that there are copies between devices. */
static keel_status compile(keel_error *err) {
    engine_options options = tiny_options(32, gpu_backend ? 1 : 20, 1);
    options.offload.layers = devices.gpu_count ? 2 : 0;
    return engine_create(loaded.m, &devices, &options, &compiled, err);
}

static void drop(void) {
    engine_free(compiled);
    compiled = NULL;
}

static keel_status submit(keel_error *err) {
    json_error_t fault;
    request.messages =
        json_parse(slice_of("[{\"role\": \"user\", \"content\": \"AB\"}]"), 0, &fault);
    request.schema = json_parse(
        slice_of("{\"type\": \"array\", \"minItems\": 1, \"items\": {\"enum\": [0, 1]}}"), 0,
        &fault);
    if (!request.messages || !request.schema) return FAIL_MEMORY(err, "the request");
    TRY(chat_render_tokens(loaded.chat, &(chat_request){.messages = request.messages},
                           &request.prompt, err));
    TRY(grammar_from_schema(request.schema, &request.rules, err));
    TRY(grammar_matcher_create(request.rules, loaded.pieces, (matcher_options){0}, &request.matcher,
                               err));
    sampler_options sampling = sampler_defaults();
    TRY(sampler_create(&sampling, TINY_VOCAB, &request.chooser, err));
    TRY(batcher_create(compiled, &request.batches, err));
    generation_request asked = {.prompt = request.prompt.ids,
                                .prompt_count = request.prompt.count,
                                .chooser = request.chooser,
                                .max_tokens = ANSWER_TOKENS,
                                .matcher = request.matcher};
    return batcher_submit(request.batches, &asked, &(request_id){0}, err);
}

static keel_status generate(keel_error *err) {
    memset(answer, 0, sizeof answer);
    TRY(submit(err));
    for (size_t done = 0, count; done < ANSWER_TOKENS; done += count) {
        const token_event *event;
        TRY(batcher_step(request.batches, &event, &count, err));
        if (!count) continue;
        if (event->finish == FINISH_GRAMMAR_FAILED)
            return grammar_matcher_status(request.matcher, err);
        answer[done].token = event->token;
        memcpy(answer[done].logits, event->logits, sizeof answer[done].logits);
    }
    return KEEL_OK;
}

static void end_request(void) {
    batcher_free(request.batches);
    sampler_free(request.chooser);
    grammar_matcher_free(request.matcher);
    grammar_free(request.rules);
    token_list_free(&request.prompt);
    json_decref(request.schema);
    json_decref(request.messages);
    memset(&request, 0, sizeof request);
}

static const struct stage {
    const char *name;
    keel_status (*run)(keel_error *err);
    void (*undo)(void);
} stages[] = {{"load", load, unload},
              {"open", open_devices, close_devices},
              {"compile", compile, drop},
              {"generate", generate, end_request},
              {0}};

/* The sweep */

/* No kernel takes more to load. */
enum { KERNEL_ALLOCATIONS = 8 };
/* Far more than a device with all its kernels. */
enum { MOST_HELD = 100 };

/* Runs the stages from `first` on with no fault, and undoes them. */
static void run_rest(const struct stage *first) {
    keel_error err;
    if (!first->name) return;
    CHECK_OK(first->run(&err));
    run_rest(first + 1);
    first->undo();
}

static void check_rest(const struct stage *first, const char *after, long nth) {
    run_rest(first);
    CHECK_THAT(memcmp(answer, right_answer, sizeof answer) == 0,
               "a wrong answer after fault %ld of %s", nth, after);
}

static long driver_calls_until_fault;

static bool driver_must_fail(void) {
    return driver_calls_until_fault > 0 && --driver_calls_until_fault == 0;
}

/* As mem_fail_nth. */
static bool driver_fail_nth(long nth) {
    bool is_to_come = driver_calls_until_fault > 0;
    driver_calls_until_fault = nth;
    return is_to_come;
}

typedef bool fault_setter(long nth);

/* Returns whether the stage met the fault. */
static bool try_fault(const struct stage *stage, fault_setter *fail_nth, long nth) {
    keel_error err = {0};
    fail_nth(nth);
    keel_status status = stage->run(&err);
    bool is_met = !fail_nth(0);
    CHECK_THAT(status == KEEL_OK || (is_met && status == KEEL_ERROR_MEMORY && err.remedy[0]),
               "fault %ld of %s: %s", nth, stage->name, err.cause);
    if (status == KEEL_OK) check_rest(stage + 1, stage->name, nth);
    stage->undo();
    /* A GPU's kernels are slow here, so mostly the sweep's last run shows that all is still sound.
     */
    if (status != KEEL_OK &&
        (!gpu_backend || (stage->run == generate && fail_nth == driver_fail_nth)))
        check_rest(stage, stage->name, nth);
    return is_met;
}

static void sweep(const struct stage *stage, fault_setter *fail_nth) {
    keel_error err;
    holdings before = count_holdings();
    for (const struct stage *each = stages; each < stage; each++) CHECK_OK(each->run(&err));
    long faults = 0;
    for (long nth = 1, held = ledger->held; try_fault(stage, fail_nth, nth); nth++) {
        /* A device keeps each kernel that it loads, and the allocations after it then come sooner.
         */
        if (stage->run == compile && ledger->held > held) nth -= MIN(nth, KERNEL_ALLOCATIONS);
        held = ledger->held;
        CHECK_THAT(held < MOST_HELD, "a leak: the device holds %ld objects", held);
        faults++;
    }
    for (const struct stage *each = stage; each > stages;) (--each)->undo();
    print_message("%s: %ld faults on the %s\n", stage->name, faults,
                  fail_nth == mem_fail_nth ? "host" : "device");
    holdings after = count_holdings();
    CHECK_THAT(strcmp(before.text, after.text) == 0, "a leak: %s, and then %s", before.text,
               after.text);
    CHECK(faults > 3);
}

TEST(each_allocation_may_fail) {
    model_path = tiny_write("tiny.gguf", gpu_backend ? TINY_DENSE : TINY_EXPERTS, NULL, NULL);
    cache_path = scratch_path("kernels");
    run_rest(stages);
    memcpy(right_answer, answer, sizeof answer);
    /* Loading is the same for every device. */
    for (const struct stage *stage = stages + (gpu_backend != NULL); stage->name; stage++) {
        sweep(stage, mem_fail_nth);
        if (gpu_backend) sweep(stage, driver_fail_nth);
    }
}

static void use_driver(const char *backend_name, const char *path) {
    keel_error err;
    library *opened;
    for (size_t i = 0; (gpu_backend = backend_with_drivers(i)); i++)
        if (strcmp(gpu_backend->name, backend_name) == 0) break;
    CHECK(gpu_backend);
    snprintf(driver.library, sizeof driver.library, "%s", path);
    CHECK_OK(library_open(path, "build it", &opened, &err));
    ledger = (driver_ledger *)library_find(opened, "test_ledger");
    CHECK(ledger);
    ledger->must_fail = driver_must_fail;
}

int main(int argc, char **argv) {
    if (argc == 2 && strcmp(argv[1], PROBE_ARGUMENT) == 0)
        return devices_serve_probe(&(keel_error){0}) != KEEL_OK;
    if (argc == 3) use_driver(argv[1], argv[2]);
    fail_json_too(true);
    const struct CMUnitTest tests[] = {cmocka_unit_test(each_allocation_may_fail)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
