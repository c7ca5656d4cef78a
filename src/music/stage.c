/* Where a stage runs, and how far it has come. */
#include "music/shelf.h"
#include "runtime/blueprint.h"

memory_room music_room(const music_job *job, uint64_t host_bytes) {
    memory_room room = memory_room_of(job->devices, &job->order->offload);
    room.taken[HOST] = host_bytes;
    shelf_leave_room(job, host_bytes);
    return room;
}

void music_report_plan(const char *stage, const memory_room *room) {
    strbuf line = {0};
    for (size_t place = 1; place <= room->devices->gpu_count; place++)
        if (room->taken[place])
            strbuf_printf(&line, "%s on %s, ", format_size(room->taken[place]).text,
                          device_at(room->devices, place)->info.name);
    log_line(LOG_INFO, "memory for the %s: %s%s on %s", stage, strbuf_string(&line),
             format_size(room->taken[HOST]).text, room->devices->cpu->info.name);
    strbuf_free(&line);
}

keel_status music_load(const music_job *job, runner *run, keel_error *err) {
    run->offer = shelf_offer(job, run->needs);
    return runner_load(run, job->order->loading, err);
}

keel_status music_progress(const music_job *job, const char *stage, size_t done, size_t total,
                           keel_error *err) {
    if (progress_report(job->order->progress, stage, done, total)) return KEEL_OK;
    return FAIL(err, KEEL_ERROR_CANCELLED, "run it again", "interrupted");
}
