#include "cli/fetch/stop.h"

#include <signal.h>
#include <unistd.h>

#include "base/macros.h"

enum { PATIENCE_S = 2 };

static const int stop_signals[] = {SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGALRM};

static volatile sig_atomic_t caught, repeated;

static void on_signal(int number)
{
    if (!caught)
        caught = number;
    else if (number != SIGALRM)
        repeated = true;
    alarm(PATIENCE_S);
}

void stop_catch_signals(void)
{
    const struct sigaction action = {.sa_handler = on_signal}; /* without SA_RESTART */
    for (size_t i = 0; i < COUNT_OF(stop_signals); i++) {
        struct sigaction before;
        sigaction(stop_signals[i], NULL, &before);
        if (before.sa_handler != SIG_IGN) /* as under nohup */
            sigaction(stop_signals[i], &action, NULL);
    }
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
}

int stop_signal(void)
{
    return caught;
}

bool stop_insists(void)
{
    return repeated;
}

void stop_obey(void)
{
    if (!caught)
        return;
    signal(caught, SIG_DFL);
    raise(caught);
}
