#include "base/chore.h"

#include <time.h>

#include "base/clock.h"

static void *run(void *argument)
{
    struct chore *chore = argument;
    do {
        const struct timespec wake = clock_deadline(chore->step(chore->context) * NS_PER_MS);
        sem_clockwait(&chore->wake, CLOCK_MONOTONIC, &wake);
    } while (!chore->stopping);
    return NULL;
}

bool chore_start(struct chore *chore, unsigned (*step)(void *context), void *context)
{
    *chore = (struct chore){.step = step, .context = context};
    chore->running =
        sem_init(&chore->wake, 0, 0) == 0 && pthread_create(&chore->thread, NULL, run, chore) == 0;
    return chore->running;
}

void chore_wake(struct chore *chore)
{
    sem_post(&chore->wake);
}

void chore_stop(struct chore *chore)
{
    if (!chore->running)
        return;
    chore->stopping = true;
    chore_wake(chore);
    pthread_join(chore->thread, NULL);
    sem_destroy(&chore->wake);
    chore->running = false;
}
