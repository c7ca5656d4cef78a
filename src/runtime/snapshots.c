#include "runtime/snapshots.h"

#include "graph/graph.h"

double snapshot_worth(const snapshot_table *table, const snapshot *s, uint64_t now) {
    static const double weights[] = {[SNAPSHOT_LATEST] = 4,
                                     [SNAPSHOT_SPACING] = 1,
                                     [SNAPSHOT_MESSAGE] = 2,
                                     [SNAPSHOT_END] = 16,
                                     [SNAPSHOT_PARTING] = 16};
    size_t gap = s->length - (s->before == NO_SNAPSHOT ? 0 : table->items[s->before].length);
    uint64_t age = now - MIN(now, s->used_at) + PAGE_TOKENS;
    return weights[s->reason] * (double)gap / (double)age;
}

int32_t snapshots_find_free(const snapshot_table *table) {
    for (int32_t i = 0; i < table->count; i++)
        if (table->items[i].reason == SNAPSHOT_NONE) return i;
    return NO_SNAPSHOT;
}

int32_t snapshots_find_least(const snapshot_table *table, uint64_t now) {
    int32_t least = NO_SNAPSHOT;
    double lowest = 0;
    for (int32_t i = 0; i < table->count; i++) {
        if (table->items[i].reason == SNAPSHOT_NONE) continue;
        double worth = snapshot_worth(table, &table->items[i], now);
        if (least != NO_SNAPSHOT && worth >= lowest) continue;
        least = i;
        lowest = worth;
    }
    return least;
}

void snapshots_remove(snapshot_table *table, int32_t index) {
    for (snapshot *s = table->items; s < table->items + table->count; s++)
        if (s->before == index) s->before = table->items[index].before;
    table->items[index].reason = SNAPSHOT_NONE;
}
