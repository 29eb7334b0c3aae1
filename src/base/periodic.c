#include "base/periodic.h"

#include <time.h>

#include "base/clock.h"

static void *run(void *argument)
{
    struct periodic *task = argument;
    do {
        const struct timespec wake = clock_deadline(task->step(task->context) * NS_PER_MS);
        sem_clockwait(&task->wake, CLOCK_MONOTONIC, &wake);
    } while (!task->stopping);
    return NULL;
}

bool periodic_start(struct periodic *task, unsigned (*step)(void *context), void *context)
{
    *task = (struct periodic){.step = step, .context = context};
    task->running = sem_init(&task->wake, 0, 0) == 0 && pthread_create(&task->thread, NULL, run, task) == 0;
    return task->running;
}

void periodic_wake(struct periodic *task)
{
    sem_post(&task->wake);
}

void periodic_stop(struct periodic *task)
{
    if (!task->running)
        return;
    task->stopping = true;
    periodic_wake(task);
    pthread_join(task->thread, NULL);
    sem_destroy(&task->wake);
    task->running = false;
}
