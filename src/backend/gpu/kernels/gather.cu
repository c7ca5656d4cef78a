/* Rows of a weight, decoded. A thread takes one item. */
#include "weights.h"

KERNEL(gather, product_arguments, MAP_THREADS, 1) {
    const gpu_product *table = a.products;
    scheme type = SCHEME_AT(CONSTANT_SCHEME, table);
    uint32_t token = block_x() / a.ids.cols, choice = block_x() % a.ids.cols;
    uint32_t index = block_y() * thread_count() + thread_index();
    uint32_t count = load_u32(a.frame.count);
    wait_for_earlier_kernels();
    if (token >= count || index >= items_in(type, a.cols)) return;
    uint32_t id = load_id(a.ids, token, choice);
    if (id >= table->rows) {
        report_fault(a.frame);
        return;
    }
    weight_item item = load_item(type, place_of(type, table, table->at, id, index), 0, 0);
    uint64_t row = row_at(table->result, token) + (uint64_t)choice * a.cols * 4;
    float weights[8];
    if (is_float(type)) {
        item_floats(type, item, weights);
        store_quad(row, 8 * index, a.cols, weights);
        store_quad(row, 8 * index + 4, a.cols, weights + 4);
        return;
    }
    item_scales scales = scales_of(type, item);
    UNROLL
    for (int j = 0; j < 8; j++) {
        uint32_t levels = item_levels(type, item, j);
        UNROLL
        for (int i = 0; i < 4; i++)
            weights[i] = scales.scale[j / 4] * (float)signed_byte(levels, i) - scales.min[j / 4];
        store_quad(row, 32 * index + 4 * (uint32_t)j, a.cols, weights);
    }
}
