#include "hub/convert.h"
#include "cli/console.h"
#include "cli/parse.h"
#include "os/file.h"
#include "os/terminal.h"

keel_status convert_main(const cli_options *options, keel_error *err) {
    if (options->operand_count < 2)
        return FAIL_USAGE(err, "write `keel convert INPUT OUTPUT [TYPE]`", "no %s is given",
                          options->operand_count ? "output file" : "input");
    convert_options job = {.input = options->operands[0],
                           .output = options->operands[1],
                           .keep_existing = !options->force,
                           .projector = options->pictures.convert,
                           .threads = (int)MAX(options->model.threads, 0),
                           .progress = progress_of_bytes()};
    if (options->operand_count == 2 && convert_check_type(job.output, &job.type, err) == KEEL_OK)
        return FAIL_USAGE(err, "write `keel convert INPUT OUTPUT TYPE`",
                          "%s is a type, where the output file should be", job.output);
    const char *type = options->operand_count == 3 ? options->operands[2] : CONVERT_DEFAULT_TYPE;
    TRY(convert_check_type(type, &job.type, err));
    TRY(output_file_check(job.output, options->force, err));
    interrupts_hold();
    keel_status status = convert_model(&job, err);
    interrupts_release();
    if (status == KEEL_OK) log_line(LOG_INFO, "wrote %s as %s", job.output, job.type);
    /* The type has passed, so any fault is in the files and not in the usage. */
    return status == KEEL_ERROR_ARGUMENT ? KEEL_ERROR_IO : status;
}
