/* An ACE-Step adapter: the header of its safetensors file, and after "\n==" PEFT's config. */
#include "music/acestep/lora.h"

#include "base/alloc.h"
#include "fuzz/support/fuzz.h"

enum { WIDTH = 4 };

/* The matrices that the adapter gives a network must read no further than their tensors. */
static void check_term(const lora *tuning) {
    const adapter *hook = lora_adapter(tuning);
    network net = {.title = "the network"};
    value_id x = build_input(&net.b, "x", TYPE_F32, fixed_rows(1), WIDTH);
    hook->add_term(hook->user, &net, "decoder.a.q_proj", x, x);
    for (const network_weight *w = net.weights; w < net.weights + net.weight_count; w++) {
        const graph_value *value = &net.b.made.values[w->value];
        float *floats = NEW_ARRAY(float, value->rows.fixed * value->cols);
        MUST_PASS(w->make(NULL, w->recipe, floats, &last_error));
        mem_free(floats);
    }
    network_free(&net);
    (void)passed(lora_check_taken(tuning, &last_error));
}

void fuzz_one(slice input) {
    strbuf file = {0};
    append_safetensors(take_until(&input, "\n=="), &file);
    const char *name = input.size ? PEFT_WEIGHTS : "a.safetensors";
    put_file(slice_of(name_with(FOLDER "/", name).text), strbuf_slice(&file));
    put_file(slice_of(FOLDER "/adapter_config.json"), input);
    strbuf_free(&file);
    lora *tuning;
    if (!passed(lora_open(FOLDER, name, 1, &tuning, &last_error))) return;
    check_term(tuning);
    lora_close(tuning);
}
