/* Nearly every event of a stream is the one before it with other text. A shape is an event with holes where
 * it may differ. Comparing an event with one takes a tenth of the time of parsing it. */
#pragma once

#include "llm/events.h"

enum { SHAPE_MAX_BYTES = 512, SHAPE_MAX_HOLES = 4 };

/* The first two are the inside of a JSON string. */
enum hole_kind { HOLE_DELTA, HOLE_STRING, HOLE_DIGITS };

struct shape {
    size_t len; /* 0 until shape_keep */
    size_t hole_count;
    struct hole {
        uint64_t from, len;
        enum hole_kind kind;
    } holes[SHAPE_MAX_HOLES];
    struct event_cut cut;
    char text[SHAPE_MAX_BYTES];
};

struct shape_match {
    size_t len; /* of the event; 0 if there is none of that shape */
    uint64_t deltas, delta_bytes;
    struct event_cut cut;
};

static inline void shape_clear(struct shape *shape)
{
    shape->len = shape->hole_count = 0;
}

/* While an event is parsed, in the order of its text. False if there is no room. */
bool shape_add_hole(struct shape *shape, struct hole hole);

/* Once it has ended. `cut` has no hole in it. An event that is too long leaves no shape. */
void shape_keep(struct shape *shape, struct span event, struct event_cut cut);

/* Compares the start of `text`. */
struct shape_match shape_match(const struct shape *shape, struct span text);
