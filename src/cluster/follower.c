#include "cli/adjust.h"
#include "cli/commands.h"
#include "cluster/orders.h"
#include "cluster/roles.h"
#include "runtime/pipeline.h"

typedef struct {
    const cli_options *options;
    model_flags flags;
    loaded_model loaded;
} follower;

static keel_status open_model_and_devices(follower *f, const order *given, keel_error *err) {
    f->flags = f->options->model;
    if (f->options->command == BENCH) {
        f->flags.threads = given->threads;
        f->flags.gpu_layers = given->gpu_layers;
        f->flags.cpu_expert_layers = given->cpu_expert_layers;
    }
    TRY(check_model_flags(f->options, err));
    TRY(open_model_file(f->options, &f->loaded.file, err));
    TRY(open_adjusted_model(&f->flags.adjust, f->loaded.file, &f->loaded.model, err));
    return load_device(&f->flags, &f->loaded, err);
}

static keel_status obey(follower *f, const link_message *message, keel_error *err) {
    order given;
    TRY(copy_message(message, &given, sizeof given, err));
    report answer = {0};
    if (message->kind == MESSAGE_SURVEY && open_model_and_devices(f, &given, err) != KEEL_OK) {
        answer.error = *err;
    } else {
        engine_options options = engine_options_from(&f->flags);
        order_apply(&given, &options);
        answer = carry_out(message->kind, &given, &f->loaded, options);
    }
    link_send(LEADER, MESSAGE_REPORT, BYTES_OF(answer));
    return KEEL_OK;
}

static keel_status handle(follower *f, const link_message *message, keel_error *err) {
    if (message->kind == MESSAGE_UNLOAD) {
        unload(&f->loaded);
        return KEEL_OK;
    }
    if (message->kind != MESSAGE_STEP) return obey(f, message, err);
    slice next;
    TRY(engine_relay(f->loaded.engine, message->bytes, &next, err));
    link_send((link_rank() + 1) % link_size(), MESSAGE_STEP, next);
    return KEEL_OK;
}

void follow(const cli_options *options) {
    follower f = {.options = options};
    link_message message;
    keel_error err;
    while (link_receive(&message, &err) == KEEL_OK && message.kind != MESSAGE_GOODBYE)
        if (handle(&f, &message, &err) != KEEL_OK) link_fail(&err);
    unload(&f.loaded);
}
