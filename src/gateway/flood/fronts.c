#include "gateway/flood/fronts.h"

#include <assert.h>

#include "base/macros.h"

void front_note_deferred(struct front *front)
{
    front->deferred++;
    front->peak = MAX(front->peak, front->deferred);
}

void front_note_answered(struct front *front, uint64_t now_ms)
{
    assert(front->deferred > 0);
    front->deferred--;
    front->answered_ms = now_ms;
}

void front_note_other(struct front *front, uint64_t now_ms)
{
    if (now_ms > front->answered_ms + (FRONT_SPARED_MS << FRONT_DOUBLINGS))
        front->passed = 0; /* that was an earlier flood, and the cap may have changed */
    front->passed = MAX(front->passed, front->deferred);
    if (front->peak > 0 && now_ms >= front->other_ms + FRONT_STALL_MS) {
        const bool waited = front->peak > front->passed && now_ms <= front->answered_ms + FRONT_RESTART_MS;
        front->stalls = waited ? front->stalls + 1 : 0;
        if (front->stalls >= FRONT_STALLS)
            front->spared_until_ms =
                now_ms + (FRONT_SPARED_MS << MIN(front->stalls - FRONT_STALLS, FRONT_DOUBLINGS));
    }
    front->peak = front->deferred;
    front->other_ms = now_ms;
}
