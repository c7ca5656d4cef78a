#include "text/chat_effort.h"

const char *const effort_names[EFFORT_COUNT] = {"minimal", "low", "medium", "high", "xhigh", "max"};

const char *effort_nearest(slice wanted, unsigned known) {
    int level = 0;
    while (level < EFFORT_COUNT && !slice_is(wanted, effort_names[level])) level++;
    if (level == EFFORT_COUNT || known >> level & 1) return NULL;
    for (int distance = 1; distance < EFFORT_COUNT; distance++) {
        if (level + distance < EFFORT_COUNT && known >> (level + distance) & 1)
            return effort_names[level + distance];
        if (level >= distance && known >> (level - distance) & 1)
            return effort_names[level - distance];
    }
    return NULL;
}
