#include "base/alloc.h"
#include "music/system.h"

struct music_shelf {
    size_t count;
};

keel_status music_shelf_create(music_shelf **shelf, keel_error *err) {
    *shelf = NEW(music_shelf);
    return *shelf ? KEEL_OK : FAIL_MEMORY(err, "the list of loaded models");
}

void music_shelf_free(music_shelf *shelf) {
    mem_free(shelf);
}
