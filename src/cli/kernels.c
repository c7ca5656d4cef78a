/* keel kernels */
#include "cli/console.h"
#include "cli/load.h"
#include "cli/parse.h"
#include "cli/suggest.h"
#include "device/sample_graph.h"
#include "os/file.h"
#include "os/process.h"
#include "os/terminal.h"
#include "os/tree.h"
#include "runtime/blueprint.h"

typedef struct {
    const kernel_flags *given;
    strbuf path;
    size_t folder_size, written;
} destination;

static keel_status refuse_target(slice chip, const char *known, keel_error *err) {
    suggestion search = {.typed = chip};
    suggestion_offer(&search, known);
    error_set(err, KEEL_ERROR_ARGUMENT,
              "give an AMD chip such as gfx1032, or an NVIDIA one such as sm_90",
              "there is no target '%.*s'", SLICE_SHOWN(chip));
    if (search.best.size) error_remedy(err, "did you mean %.*s?", SLICE_SHOWN(search.best));
    return KEEL_ERROR_ARGUMENT;
}

static keel_status find_owner(const char *target, const backend **owner, keel_error *err) {
    slice chip = {target, strcspn(target, ":")};
    strbuf known = {0};
    for (size_t i = 0; (*owner = backend_with_drivers(i)); i++) {
        if ((*owner)->list_targets) (*owner)->list_targets(&known);
        if (has_word(known.data, chip)) break;
    }
    keel_status status = known.failed ? FAIL_MEMORY(err, "the list of targets")
                         : *owner     ? KEEL_OK
                                      : refuse_target(chip, strbuf_string(&known), err);
    strbuf_free(&known);
    return status;
}

static bool wants(void *user, const char *name) {
    const char *only = ((const destination *)user)->given->only;
    if (!only) return true;
    for (slice rest = slice_of(only), start; take_part(&rest, ',', &start);)
        if (start.size && slice_starts_with(slice_of(name), start)) return true;
    return false;
}

static keel_status set_path(destination *to, const char *name, keel_error *err) {
    strbuf_truncate(&to->path, to->folder_size);
    strbuf_puts(&to->path, name);
    return to->path.failed ? FAIL_MEMORY(err, "a path") : KEEL_OK;
}

static keel_status take(void *user, const char *name, slice code, keel_error *err) {
    destination *to = user;
    progress_end();
    TRY(set_path(to, name, err));
    TRY(output_file_write(to->path.data, true, &code, 1, err));
    out_printf("%s\n", to->path.data);
    to->written++;
    return KEEL_OK;
}

/* A folder that cannot be written is refused before minutes of compiling. */
static keel_status fulfil(const backend *owner, const kernel_order *order, keel_error *err) {
    destination *to = order->user;
    TRY(set_path(to, "kernel", err));
    TRY(make_parent_folders(to->path.data, err));
    TRY(output_file_check(to->path.data, true, err));
    interrupts_hold();
    keel_status status = owner->make_kernels(order, err);
    interrupts_release();
    progress_end();
    return status;
}

static keel_status fulfil_for_sample(const backend *owner, kernel_order order, keel_error *err) {
    graph *g;
    symbol_sizes plans[SAMPLE_PLANS];
    TRY(sample_graph_build(&g, plans, err));
    order.graph = g;
    order.plans = plans;
    order.plan_count = SAMPLE_PLANS;
    keel_status status = fulfil(owner, &order, err);
    graph_free(g);
    return status;
}

static keel_status fulfil_for_model(const backend *owner, kernel_order order,
                                    const cli_options *options, loaded_model *loaded,
                                    keel_error *err) {
    TRY(check_model_flags(options, err));
    TRY(open_model_file(options, &loaded->file, err));
    TRY(model_open(loaded->file, &loaded->model, err));
    TRY(device_open("reference", &(device_options){0}, &loaded->devices.cpu, err));
    const model_info *info = model_describe(loaded->model);
    engine_options wanted = engine_options_from(&options->model);
    TRY(engine_options_check(&wanted, info, err));
    engine_layout layout = {.context = wanted.context ? wanted.context : info->trained_context};
    blueprint print;
    TRY(blueprint_create(loaded->model, &loaded->devices, &wanted, &layout, &print, err));
    symbol_sizes plans[MAX_BUCKETS];
    for (size_t i = 0; i < print.bucket_count; i++) plans[i] = print.buckets[i].bounds;
    order.graph = print.pass.graph;
    order.plans = plans;
    order.plan_count = print.bucket_count;
    keel_status status = fulfil(owner, &order, err);
    blueprint_free(&print);
    return status;
}

keel_status kernels_main(const cli_options *options, keel_error *err) {
    const kernel_flags *given = &options->kernels;
    if (!given->target)
        return FAIL_USAGE(err, "give one, as in --target gfx1032 or --target sm_90",
                          "no target is given");
    const backend *owner;
    TRY(find_owner(given->target, &owner, err));
    if (!given->folder || !*given->folder)
        return FAIL_USAGE(err, "give -o DIR", "no folder is given for the kernels");

    destination to = {.given = given};
    strbuf_printf(&to.path, "%s%s", given->folder,
                  slice_ends_with(slice_of(given->folder), slice_of("/")) ? "" : "/");
    to.folder_size = to.path.size;
    kernel_order order = {
        given->target, given->tier, .helper = own_program(), progress_of_bytes(), wants, take, &to};
    const model_flags *named = &options->model;
    loaded_model loaded = {0};
    keel_status status = named->path || named->repository || named->file
                             ? fulfil_for_model(owner, order, options, &loaded, err)
                             : fulfil_for_sample(owner, order, err);
    unload(&loaded);
    strbuf_free(&to.path);
    TRY(status);
    if (given->only && !to.written)
        return FAIL_USAGE(err, "leave out --only to see their names",
                          "no kernel's name starts with '%s'", given->only);
    log_line(LOG_INFO, "wrote %zu kernel%s for %s", to.written, to.written == 1 ? "" : "s",
             given->target);
    return KEEL_OK;
}
