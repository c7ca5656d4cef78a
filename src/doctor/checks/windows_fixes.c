/* The rules write their fixes for Linux. For Windows, each way out is kept if PowerShell can do
 * it, and otherwise gives way to the advice here. */
#include "doctor/checks/checks.h"

#define ADVICE_UPDATE "Update the GPU's driver from its maker's site, and restart."

/* For findings with any of these ids. */
static const struct {
    const char *ids, *advice;
} replacements[] = {
    {"driver-missing driver-fails driver-hangs driver-mismatch compat-driver-shadows stub-driver "
     "device-permission",
     ADVICE_WINDOWS_DRIVER},
    {"driver-too-old ptx-too-new gpu-fault", ADVICE_UPDATE},
    {"software-vulkan-only", "If there is a GPU, install its driver from its maker's site."},
    {"gpu-reset", ADVICE_UPDATE " Windows resets a GPU whose job takes over two seconds."},
    {"backend-not-loaded library-missing",
     "Take the program and its back ends from one build, and put the DLLs of its CUDA or HIP "
     "runtime beside it or on PATH."},
    {"cause-unknown", "Event Viewer names the DLL that crashed, under Windows Logs, Application."},
};

/* For summaries that have these words. */
static const struct {
    const char *words, *summary;
} summaries[] = {
    {"nvidia_uvm", "CUDA failed to start"},
    {"kernel module is not", "the GPU's driver is not installed, or is not running"},
    {"its kernel module", "NVIDIA's library and its driver are of different versions"},
    {"libcuda", "the nvcuda.dll that loaded does not suit the driver"},
    {"/dev/kfd", "HIP finds no GPU"},
    {"watchdog", "Windows reset the GPU, because one job ran too long or hung"},
};

#define CHECK_PROGRAM "keel doctor PROGRAM"
#define CHECK_MACHINE \
    "# To check that machine's GPUs, drivers and variables, run this there:\nkeel doctor\n"

/* A variable's name or value that means nothing else to PowerShell. */
static bool is_plain(slice text) {
    return text.size && slice_while(text, LETTERS DIGITS "_.,").size == text.size;
}

/* "A=1 B=2", or for `unset`, "A B". */
static bool translate_variables(slice words, bool sets, strbuf *out) {
    const char *separator = "";
    for (slice word; take_part(&words, ' ', &word); separator = "; ") {
        slice name = slice_until(word, "="), value = slice_from(word, name.size + 1);
        if (!is_plain(name) || (sets && !is_plain(value))) return false;
        strbuf_printf(out, "%s$env:%.*s = ", separator, (int)name.size, name.data);
        if (sets)
            strbuf_printf(out, "'%.*s'", (int)value.size, value.data);
        else
            strbuf_puts(out, "$null");
    }
    return true;
}

/* False if the line is for Linux alone. */
static bool translate_line(slice line, strbuf *out) {
    slice second;
    if (take_text(&line, "export ")) return translate_variables(line, true, out);
    if (take_text(&line, "unset ")) return translate_variables(line, false, out);
    if (starts_with_any(line, "cmake") && slice_after(line, " && ", &second)) {
        strbuf_printf(out, "%.*s; %.*s", (int)(line.size - second.size - strlen(" && ")), line.data,
                      (int)second.size, second.data);
        return true;
    }
    strbuf_append(out, line.data, line.size);
    if (starts_with_any(line, "#"))
        return !slice_has(line, "LD_LIBRARY_PATH") && !slice_has(line, "the kernel");
    return starts_with_any(line, "keel nvidia-smi vulkaninfo devmgmt") &&
           !slice_is(line, CHECK_PROGRAM);
}

/* Takes a comment and its commands off `rest`, and appends them unless one is for Linux alone. */
static bool translate_way_out(slice *rest, strbuf *out) {
    size_t start = out->size;
    bool suits = true;
    do {
        slice line = slice_until(*rest, "\n");
        *rest = slice_from(*rest, line.size + 1);
        suits &= translate_line(line, out);
        strbuf_putc(out, '\n');
    } while (rest->size && !starts_with_any(*rest, "#"));
    if (!suits) strbuf_truncate(out, start);
    return suits;
}

static void translate_fix(finding *f) {
    strbuf fix = {0};
    bool is_replaced = false;
    for (slice rest = strbuf_slice(&f->fix); rest.size;) {
        if (translate_way_out(&rest, &fix) || is_replaced) continue;
        is_replaced = true;
        for (size_t i = 0; i < COUNT_OF(replacements); i++)
            if (has_word(replacements[i].ids, slice_of(f->id)))
                strbuf_printf(&fix, "# %s\n", replacements[i].advice);
    }
    if (is_replaced && slice_has(strbuf_slice(&f->fix), CHECK_PROGRAM))
        strbuf_puts(&fix, CHECK_MACHINE);
    if (fix.size) strbuf_truncate(&fix, fix.size - 1);
    strbuf_free(&f->fix);
    f->fix = fix;
}

void translate_for_windows(findings *out, size_t first) {
    for (size_t at = first; at < out->count; at++) {
        finding *f = &out->items[at];
        for (size_t i = 0; i < COUNT_OF(summaries); i++) {
            if (!slice_has(strbuf_slice(&f->summary), summaries[i].words)) continue;
            strbuf_truncate(&f->summary, 0);
            strbuf_puts(&f->summary, summaries[i].summary);
        }
        translate_fix(f);
        out->failed |= f->summary.failed || f->fix.failed;
    }
}
