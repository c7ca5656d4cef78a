/* The tables by which a model's layers rotate their heads. */
#include <math.h>

#include "model/architectures.h"
#include "model/contents.h"

static keel_status read_divisors(const model *m, const char *stem, rope_divisors *divisors,
                                 keel_error *err) {
    const tensor_info *row = table_find(m->config.architecture->tensors, stem);
    const gguf_tensor *tensor = gguf_find_tensor(m->file, name_with(stem, ".weight").text);
    tensor_shape shape;
    if (!row || !tensor || !table_shape(row, &m->config, m->config.layers, &shape)) return KEEL_OK;
    divisors->is_given = true;
    type_decode_row(tensor->type, tensor->data, tensor->weights, divisors->of);
    for (size_t i = 0; i < tensor->weights; i++)
        if (!isfinite(divisors->of[i]) || divisors->of[i] <= 0)
            return FAIL(err, KEEL_ERROR_FORMAT, REMEDY_DAMAGED,
                        "%s: tensor %s.weight holds %g, where a positive number must be",
                        gguf_path(m->file), stem, divisors->of[i]);
    return KEEL_OK;
}

keel_status rotations_read_divisors(model *m, keel_error *err) {
    TRY(read_divisors(m, "rope_freqs", &m->divisors, err));
    TRY(read_divisors(m, "rope_factors_short", &m->divisors, err));
    return read_divisors(m, "rope_factors_long", &m->long_divisors, err);
}

/* llama.cpp's files have a fourth section, which is empty. */
void config_read_sections(key_reader *keys, model_config *config) {
    const char *suffix = "rope.dimension_sections";
    const gguf_value *given = key_find(keys, suffix);
    if (!given) return;
    keys->status =
        gguf_get_array(keys->file, key_name(keys, suffix).text, GGUF_INTEGERS, &given, keys->err);
    for (size_t i = 0; keys->status == KEEL_OK && i < MIN(given->count, 3); i++)
        config->rope_sections[i] = (uint32_t)MIN(MAX(gguf_integer_at(given, i), 0), MAX_HEAD_SIZE);
}

static const float *divisors_of(const decoder *d, const model *m, const rope_config *rope) {
    if (rope->is_undivided) return NULL;
    bool is_long = m->long_divisors.is_given &&
                   d->shape->table_pages > ceil_div(rope->original_context, PAGE_TOKENS);
    return is_long ? m->long_divisors.of : m->divisors.is_given ? m->divisors.of : NULL;
}

/* The pairs take turns: time, row, column. Those past an axis's section turn with time. */
static value_id table_of_places(decoder *d, const rope_spectrum *spectrum, size_t pairs) {
    float frequencies[3 * MAX_HEAD_SIZE / 2] = {0};
    for (size_t i = 0; i < pairs; i++) {
        size_t axis = i / 3 < d->config->rope_sections[i % 3] ? i % 3 : 0;
        frequencies[axis * pairs + i] = spectrum->frequencies[i];
    }
    value_id constant = network_constant(d->net, "rope frequencies", frequencies, 3, pairs);
    return build_rope_table(d->b, d->in.rope_positions, constant, spectrum->factor);
}

static value_id add_table(decoder *d, const model *m, const layer_config *layer) {
    const rope_config *rope = &d->config->rope[rope_of(layer)];
    bool is_widest = layer->head_size == d->config->info.head_size;
    rope_spectrum spectrum;
    rope_compute(rope, layer->rotated, is_widest ? divisors_of(d, m, rope) : NULL, &spectrum);
    if (network_cols(d->net, d->in.rope_positions) == 3)
        return table_of_places(d, &spectrum, layer->rotated / 2);
    const char *name = layer->window ? "window rope frequencies" : "rope frequencies";
    return layer_rope_spectrum(d->net, name, d->in.rope_positions, &spectrum, layer->rotated);
}

/* Layers of one kind that rotate as many columns share a table. */
void rotations_build(decoder *d, const model *m, uint32_t first, uint32_t end) {
    const layer_config *layers = d->config->layers;
    for (rope_kind kind = 0; kind < ROPE_COUNT; kind++) {
        for (uint32_t i = first; i < end; i++) {
            if (!layers[i].rotated || rope_of(&layers[i]) != kind) continue;
            uint32_t alike = first;
            while (rope_of(&layers[alike]) != kind || layers[alike].rotated != layers[i].rotated)
                alike++;
            d->rope_tables[i] = alike < i ? d->rope_tables[alike] : add_table(d, m, &layers[i]);
        }
    }
}
