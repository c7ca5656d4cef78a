#include <math.h>

#include "vision/projector.h"

const char *tower_stem(const tower *t, const char *usual, const char *other) {
    bool is_other = !network_has(t->net, name_with(usual, ".weight").text) &&
                    network_has(t->net, name_with(other, ".weight").text);
    return is_other ? other : usual;
}

void tower_enter(tower *t, uint32_t layer) {
    t->b->layer++;
    if (layer < t->config->layers)
        network_scope(t->net, "v.blk.%u.", layer);
    else
        network_scope(t->net, "%s", "");
}

value_id tower_rope_table(tower *t, float base, size_t pairs, const char *axes) {
    float frequencies[2 * MAX_HEAD_SIZE / 2] = {0};
    size_t all = strlen(axes) * pairs;
    for (size_t i = 0; i < all; i++)
        frequencies[(axes[i / pairs] == 'y') * all + i] =
            1 / (float)pow((double)base, (double)((float)(i % pairs) / (float)pairs));
    value_id constant = network_constant(t->net, "rope frequencies", frequencies, 2, all);
    return build_rope_table(t->b, t->places, constant, 1);
}

value_id tower_attend(tower *t, value_id q, value_id k, value_id v, float scale) {
    layer_store(t->net, &t->store, k, v);
    return layer_attend(t->net, q, &t->store.layout, &t->store, (attention_view){.scale = scale});
}

static value_id attention(tower *t, value_id x, value_id rope_table) {
    static const char *const stems[] = {"attn_q", "attn_k", "attn_v"};
    size_t width = t->config->width;
    bool is_merged = network_has(t->net, "attn_qkv.weight");
    value_id qkv[3];
    for (size_t i = 0; i < 3; i++)
        qkv[i] = is_merged ? layer_linear_part(t->net, "attn_qkv", x, i * width, width)
                           : layer_linear(t->net, stems[i], x);
    for (size_t i = 0; i < 2 && rope_table != NO_VALUE; i++)
        qkv[i] = build_rope(t->b, qkv[i], rope_table, t->config->head_size, ROPE_HALVES);
    value_id h = tower_attend(t, qkv[0], qkv[1], qkv[2], 0);
    return layer_linear(t->net, tower_stem(t, "attn_out", "attn_output"), h);
}

static value_id ffn(tower *t, value_id x) {
    const char *up = tower_stem(t, tower_stem(t, "ffn_up", "mlp.fc1"), "mlp.linear_fc1");
    const char *down = tower_stem(t, tower_stem(t, "ffn_down", "mlp.fc2"), "mlp.linear_fc2");
    /* Older files have each name on the other matrix. */
    bool is_swapped = network_side(t->net, name_with(up, ".weight").text, 0) != t->config->width;
    value_id h = layer_linear(t->net, is_swapped ? down : up, x);
    h = build_activate(t->b, h, ACTIVATION_GELU_TANH);
    return layer_linear(t->net, is_swapped ? up : down, h);
}

value_id tower_layer(tower *t, value_id x, value_id rope_table) {
    float epsilon = t->config->epsilon;
    const char *first = tower_stem(t, tower_stem(t, "ln1", "layer_norm1"), "norm1");
    const char *second = tower_stem(t, tower_stem(t, "ln2", "layer_norm2"), "norm2");
    value_id h = attention(t, layer_norm(t->net, first, x, epsilon), rope_table);
    x = build_add(t->b, h, x);
    h = ffn(t, layer_norm(t->net, second, x, epsilon));
    return build_add(t->b, h, x);
}

value_id tower_join(tower *t, value_id x) {
    return build_gather(t->b, x, t->members);
}

value_id tower_pool(tower *t, value_id x) {
    size_t width = t->config->width, count = (size_t)t->config->merge * t->config->merge;
    value_id joined = tower_join(t, x), sum = build_view_cols(t->b, joined, 0, width);
    for (size_t i = 1; i < count; i++)
        sum = build_add(t->b, sum, build_view_cols(t->b, joined, i * width, width));
    return build_scale(t->b, sum, 1 / (float)count);
}
