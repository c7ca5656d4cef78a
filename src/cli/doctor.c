/* keel doctor */
#include "doctor/doctor.h"

#include <stdlib.h>

#include "cli/commands.h"
#include "cli/console.h"
#include "os/environment.h"
#include "os/process.h"

/* The probe's children inherit these, so that drivers leave nothing in their own caches either. */
static void turn_off_driver_caches(void) {
    environment_set("MESA_SHADER_CACHE_DISABLE", "true");
    environment_set("__GL_SHADER_DISK_CACHE", "0");
    environment_set("CUDA_CACHE_DISABLE", "1");
    environment_set("AMD_COMGR_CACHE", "0");
}

static keel_status print_diagnosis(const diagnosis *d, bool as_json, keel_error *err) {
    if (as_json) {
        json_t *all = diagnosis_to_json(d);
        keel_status status = out_json(all, false, err);
        json_decref(all);
        return status;
    }
    strbuf text = {0};
    diagnosis_to_text(d, &text);
    bool failed = text.failed;
    if (!failed) out_write(strbuf_slice(&text));
    strbuf_free(&text);
    return failed ? FAIL_MEMORY(err, "the results") : KEEL_OK;
}

keel_status doctor_main(const cli_options *options, keel_error *err) {
    doctor_request request = {options->operands[0],
                              options->doctor.log,
                              options->doctor.root,
                              options->doctor.save,
                              {.helper = own_program(), .progress = progress_of_bytes()},
                              options->force};
    diagnosis *d;
    turn_off_driver_caches();
    TRY(diagnose(&request, &d, err));
    progress_end();
    if (request.save) log_line(LOG_INFO, "saved the host's facts in %s", request.save);
    keel_status status = print_diagnosis(d, options->json, err);
    bool has_errors = diagnosis_has_errors(d);
    diagnosis_free(d);
    TRY(status);
    TRY(out_flush(err));
    /* The findings have said it all, so this failure has no message. */
    *err = (keel_error){0};
    return has_errors ? KEEL_ERROR_DEVICE : KEEL_OK;
}
