/* A thread that calls `step`, and sleeps for as many milliseconds as it returns. */
#pragma once

#include <pthread.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <stdbool.h>

/* All zeroes is one that is not running. */
struct chore {
    unsigned (*step)(void *context);
    void *context;
    pthread_t thread;
    sem_t wake;
    atomic_bool stopping;
    bool running;
};

/* False if the system has no thread to give. */
bool chore_start(struct chore *chore, unsigned (*step)(void *context), void *context);

/* Has another step begin without a sleep. Safe from any thread, and never blocks. */
void chore_wake(struct chore *chore);

/* Cuts a sleep short, or waits for the step under way. */
void chore_stop(struct chore *chore);
