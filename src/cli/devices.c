/* keel devices */
#include "device/devices.h"

#include "base/alloc.h"
#include "cli/commands.h"
#include "cli/console.h"
#include "os/process.h"

#define COLUMNS "%-9s %-11s %11s %11s  %-10s %s\n"
#define DETAIL "          "

static size_text size_or_dash(uint64_t bytes) {
    return bytes ? format_size(bytes) : (size_text){"-"};
}

static const char *kernels_of(const device_report *report) {
    return report->is_usable ? report->info.variants[report->variant] : "";
}

static void print_report(const device_report *report) {
    const device_info *info = &report->info;
    out_printf(COLUMNS, info->name, report->kind, size_or_dash(info->total_bytes).text,
               size_or_dash(info->free_bytes).text, report->verdict,
               info->description[0] ? info->description : info->driver.name);
    if (info->driver_version[0])
        out_printf(DETAIL "driver: %s (%s)\n", info->driver_version, info->driver.library);
    if (*kernels_of(report))
        out_printf(DETAIL "kernels: %s%s%s\n", kernels_of(report),
                   info->absent_variants[0] ? "; this build lacks " : "", info->absent_variants);
    if (info->note[0]) out_printf(DETAIL "%s\n", info->note);
    out_printf(DETAIL "%s\n", report->why.cause);
    if (report->why.remedy[0]) out_printf(DETAIL "%s\n", report->why.remedy);
}

static json_t *text_or_null(const char *text) {
    return text && *text ? json_text(slice_of(text)) : json_null();
}

static json_t *size_or_null(uint64_t bytes) {
    return bytes ? json_integer((json_int_t)MIN(bytes, INT64_MAX)) : json_null();
}

static json_t *report_json(const device_report *report) {
    const device_info *info = &report->info;
    return json_pack(
        "{ss ss so ss so so ss sb so so so so so so so so so so}", "name", info->name, "backend",
        info->backend->name, "description", text_or_null(info->description), "kind", report->kind,
        "total_bytes", size_or_null(info->total_bytes), "free_bytes",
        size_or_null(info->free_bytes), "verdict", report->verdict, "usable", report->is_usable,
        "reason", text_or_null(report->why.cause), "remedy", text_or_null(report->why.remedy),
        "failed_stage", text_or_null(report->failed_stage), "kernels",
        text_or_null(kernels_of(report)), "absent_kernels", text_or_null(info->absent_variants),
        "driver", text_or_null(info->driver_version), "library", text_or_null(info->driver.library),
        "uuid", text_or_null(info->uuid), "pci_address", text_or_null(info->pci_address), "note",
        text_or_null(info->note));
}

static keel_status print_json(const device_report *reports, size_t count, keel_error *err) {
    json_t *list = json_array();
    for (size_t i = 0; i < count; i++) list = with_item(list, report_json(&reports[i]));
    json_t *all = json_pack("{si so}", "version", 1, "devices", list);
    keel_status status = out_json(all, false, err);
    json_decref(all);
    return status;
}

keel_status devices_main(const cli_options *options, keel_error *err) {
    device_request request = {.helper = own_program(), .progress = progress_of_bytes()};
    device_report *reports;
    size_t count;
    TRY(devices_report(&request, &reports, &count, err));
    progress_end();
    keel_status status = KEEL_OK;
    if (options->json) {
        status = print_json(reports, count, err);
    } else {
        out_printf(COLUMNS, "name", "kind", "memory", "free", "verdict", "device");
        for (size_t i = 0; i < count; i++) print_report(&reports[i]);
    }
    mem_free(reports);
    return status;
}
