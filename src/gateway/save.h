/* Storing what a gateway has only in memory, so that a backup finds it. */
#pragma once

#include "base/error.h"

struct services;

/* Covers every request that had finished when it was called. It blocks, and is safe from any thread. */
bool services_save(struct services *services, struct error *error);
