#include "pace/child.h"

#include <errno.h>
#include <signal.h>
#include <spawn.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/buf.h"

enum { EXIT_CANNOT_RUN = 126, EXIT_NOT_FOUND = 127, EXIT_BY_SIGNAL = 128 };

static const int passed_signals[] = {SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGUSR1, SIGUSR2};

static volatile sig_atomic_t running; /* its process id, until that is free for another process */

/* A terminal sends Ctrl-C to the child as well, and many programs take a second one for "stop at once". */
static void pass_signal(int number, siginfo_t *info, void *context)
{
    (void)context;
    const int cause = errno;
    if (running && (info->si_code != SI_KERNEL || number == SIGHUP))
        kill(running, number);
    errno = cause;
}

static bool set_variable(struct span name, struct buf *value)
{
    char *copy = span_dup(name);
    const bool set = copy && *buf_text(value) && setenv(copy, value->ptr, 1) == 0;
    free(copy);
    buf_fini(value);
    return set;
}

/* The user's proxy could not reach this machine's loopback, and would see the credentials. */
static bool bypass_proxies(const char *address)
{
    if (!getenv("http_proxy") && !getenv("HTTP_PROXY") && !getenv("all_proxy") && !getenv("ALL_PROXY"))
        return true;
    const char *hosts = getenv("no_proxy") ? getenv("no_proxy") : getenv("NO_PROXY");
    if (span_equal(span_of(hosts), SPAN("*")))
        return true;
    const int bracket = *address == '[';
    struct buf value = {0};
    buf_printf(&value, "%.*s%s%s", (int)(strrchr(address, ':') - address) - 2 * bracket, address + bracket,
               hosts ? "," : "", hosts ? hosts : "");
    const bool set = setenv("NO_PROXY", buf_text(&value), 1) == 0;
    return set_variable(SPAN("no_proxy"), &value) && set;
}

static bool set_variables(const struct child *child, const char *address, struct span token)
{
    for (const struct variable *it = child->variables; it < child->variables + child->variable_count; it++) {
        struct buf url = {0};
        buf_printf(&url, "http://%s%s%.*s%s%.*s", address, token.len ? "/" : "", SPAN_ARG(token),
                   it->path.len ? "/" : "", SPAN_ARG(it->path));
        if (!set_variable(it->name, &url))
            return false;
    }
    return bypass_proxies(address);
}

/* Returns an errno. The signals are blocked until there is a process to pass them to. */
static int spawn(char **argv)
{
    sigset_t passed, before, ours;
    sigemptyset(&passed);
    for (size_t i = 0; i < COUNT_OF(passed_signals); i++)
        sigaddset(&passed, passed_signals[i]);
    pthread_sigmask(SIG_BLOCK, &passed, &before);
    sigemptyset(&ours); /* that we ignore, and the child must not */
    sigaddset(&ours, SIGPIPE);
    sigaddset(&ours, SIGXFSZ);
    posix_spawnattr_t attributes;
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setsigmask(&attributes, &before);
    posix_spawnattr_setsigdefault(&attributes, &ours);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF);
    pid_t pid = 0;
    const int cause = posix_spawnp(&pid, argv[0], NULL, &attributes, argv, environ);
    posix_spawnattr_destroy(&attributes);
    running = cause ? 0 : pid;
    const struct sigaction action = {.sa_sigaction = pass_signal, .sa_flags = SA_SIGINFO | SA_RESTART};
    for (size_t i = 0; i < COUNT_OF(passed_signals); i++)
        sigaction(passed_signals[i], &action, NULL);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return cause;
}

bool child_start(struct child *child, const char *address, struct span token, struct error *error)
{
    const int cause = set_variables(child, address, token) ? spawn(child->argv) : ENOMEM;
    if (!cause)
        return true;
    child->status = cause == ENOENT ? EXIT_NOT_FOUND : EXIT_CANNOT_RUN;
    return error_set(error, "cannot run %s: %s", child->argv[0], strerror(cause));
}

bool child_has_ended(struct child *child)
{
    siginfo_t info = {0};
    const pid_t pid = running;
    if (!pid || waitid(P_PID, (id_t)pid, &info, WEXITED | WNOHANG | WNOWAIT) != 0 || !info.si_pid)
        return false;
    running = 0;
    waitpid(pid, NULL, 0);
    child->signal = info.si_code == CLD_EXITED ? 0 : info.si_status;
    child->status = child->signal ? EXIT_BY_SIGNAL + child->signal : info.si_status;
    return true;
}

int child_pass_on_end(const struct child *child)
{
    if (child->signal) {
        setrlimit(RLIMIT_CORE, &(struct rlimit){0}); /* ours would replace the child's */
        signal(child->signal, SIG_DFL);
        raise(child->signal);
    }
    return child->status;
}
