#include "os/terminal.h"

#include <errno.h>
#include <fcntl.h>
#include <langinfo.h>
#include <locale.h>
#include <signal.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "os/marker.h"

static const int interrupts[] = {SIGINT, SIGTERM, SIGHUP};
static atomic_int recorded;
static int holds;
static const char *fault_text;

bool is_terminal(FILE *stream) {
    return isatty(fileno(stream));
}

int terminal_columns(FILE *stream) {
    struct winsize size;
    return ioctl(fileno(stream), TIOCGWINSZ, &size) == 0 && size.ws_col ? size.ws_col : 80;
}

/* In the C locale, as in many containers, libedit would drop every byte that is not ASCII. */
void terminal_use_utf8(void) {
    if (!setlocale(LC_CTYPE, "") || strcmp(nl_langinfo(CODESET), "UTF-8") != 0)
        setlocale(LC_CTYPE, "C.UTF-8");
}

static void handle(int number, void (*handler)(int)) {
    sigaction(number, &(struct sigaction){.sa_handler = handler}, NULL);
}

static void on_fault(int number) {
    (void)number;
    /* Every compute thread may fault at once. */
    static atomic_flag reported = ATOMIC_FLAG_INIT;
    while (atomic_flag_test_and_set(&reported)) pause();
    (void)!write(STDERR_FILENO, fault_text, strlen(fault_text));
    _exit(1);
}

static void on_interrupt(int number) {
    if (recorded == 0 || recorded == SIGINT) recorded = number;
}

static void handle_interrupts(void (*handler)(int)) {
    for (size_t i = 0; i < COUNT_OF(interrupts); i++) {
        struct sigaction before;
        /* What nohup or a shell has set to be ignored stays so. */
        if (sigaction(interrupts[i], NULL, &before) == 0 && before.sa_handler != SIG_IGN)
            handle(interrupts[i], handler);
    }
}

/* The signal is blocked while its handler runs. */
static _Noreturn void end_by(int number) {
    markers_withdraw();
    handle(number, SIG_DFL);
    sigset_t only;
    sigemptyset(&only);
    sigaddset(&only, number);
    pthread_sigmask(SIG_UNBLOCK, &only, NULL);
    raise(number);
    _exit(128 + number);
}

bool is_broken_pipe(int code) {
    return code == EPIPE;
}

char **arguments_as_utf8(char **given) {
    return given;
}

void streams_prepare(void) {
    /* Opened the wrong way round, so that using one still fails. */
    for (int stream = STDIN_FILENO; stream <= STDERR_FILENO; stream++)
        if (fcntl(stream, F_GETFD) < 0)
            open("/dev/null", stream == STDIN_FILENO ? O_WRONLY : O_RDONLY);
}

void signals_prepare(const char *fault_message) {
    fault_text = fault_message;
    handle(SIGBUS, on_fault);
    handle(SIGPIPE, SIG_IGN);
    handle(SIGXFSZ, SIG_IGN);
    handle_interrupts(end_by);
}

void interrupts_hold(void) {
    if (holds++ == 0) handle_interrupts(on_interrupt);
}

void interrupts_release(void) {
    if (--holds == 0) handle_interrupts(end_by);
}

bool interrupt_pending(void) {
    return recorded != 0;
}

bool interrupt_dismiss(void) {
    int expected = SIGINT;
    return atomic_compare_exchange_strong(&recorded, &expected, 0) || expected == 0;
}

void interrupts_forget(void) {
    recorded = 0;
}

void end_as_interrupted(void) {
    end_by(recorded ? recorded : SIGINT);
}

void end_as_broken_pipe(void) {
    end_by(SIGPIPE);
}

bool stdin_is_redirected(void) {
    struct stat info;
    return fstat(STDIN_FILENO, &info) == 0 &&
           (S_ISFIFO(info.st_mode) || S_ISSOCK(info.st_mode) || S_ISREG(info.st_mode));
}
