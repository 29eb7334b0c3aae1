/* A thread that calls `step`, and sleeps for as many milliseconds as it returns. */
#pragma once

#include <pthread.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <stdbool.h>

/* All zeroes is one that is not running. */
struct periodic {
    unsigned (*step)(void *context);
    void *context;
    pthread_t thread;
    sem_t wake;
    atomic_bool stopping;
    bool running;
};

/* False if the system has no thread to give. */
bool periodic_start(struct periodic *task, unsigned (*step)(void *context), void *context);

/* Has another step begin without a sleep. Safe from any thread, and never blocks. */
void periodic_wake(struct periodic *task);

/* Cuts a sleep short, or waits for the step under way. */
void periodic_stop(struct periodic *task);
