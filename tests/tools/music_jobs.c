/* music_jobs FOLDER OUTPUT runs jobs on the CPU with one shelf. Each line of standard input is
 *
 *     FREE_BYTES STAGE_TO_CANCEL REQUEST
 *
 * It prints the job's log, and then "ended STATUS BYTES", with what the shelf holds. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "music/music.h"

static void print_log(void *user, log_level level, const char *line) {
    (void)user;
    (void)level;
    puts(line);
}

static bool goes_on(void *cancelled, const char *stage, uint64_t done, uint64_t total) {
    (void)total;
    return !done || !slice_starts_with(slice_of(stage), *(const slice *)cancelled);
}

static keel_status run(music_order *order, const device_set *devices, slice request,
                       music_job **job, keel_error *err) {
    TRY(music_parse_json("the request", request, &order->request, err));
    TRY(music_open(order, job, err));
    TRY(music_compose(*job, devices, err));
    return music_save(*job, err);
}

int main(int argc, char **argv) {
    device_set devices = {0};
    music_shelf *shelf;
    keel_error err;
    if (argc != 3 ||
        devices_open(&(device_request){.names = "cpu", .threads = 1}, &devices, &err) != KEEL_OK ||
        music_shelf_create(&shelf, &err) != KEEL_OK)
        return 2;
    log_set_handler(print_log, NULL);
    for (char line[4096]; fgets(line, sizeof line, stdin);) {
        slice rest = slice_of(line), free_bytes, cancelled;
        take_part(&rest, ' ', &free_bytes);
        take_part(&rest, ' ', &cancelled);
        devices.cpu->info.free_bytes = strtoull(free_bytes.data, NULL, 10);
        music_order order = {.folder = argv[1],
                             .output = argv[2],
                             .force = true,
                             .offload = engine_defaults().offload,
                             .shelf = shelf,
                             .progress = {.report = goes_on, .user = &cancelled}};
        music_job *job = NULL;
        keel_status status = run(&order, &devices, rest, &job, &err);
        music_close(job);
        json_decref(order.request);
        printf("ended %s %" PRIu64 "\n", status == KEEL_OK ? "well" : err.cause,
               music_shelf_bytes(shelf));
        fflush(stdout);
    }
    music_shelf_free(shelf);
    devices_close(&devices);
    return 0;
}
