/* A limiter's budgets as bytes, and back. A snapshot is a run of records, each of which is everything about
 * one subject and replaces whatever was known of it. Requests in flight are not saved. */
#pragma once

#include "limiter/codec.h"

/* From now on the limiter notes which subjects change. Call it before sharing the limiter between threads. */
void snapshot_track_changes(struct weir_limiter *limiter);

/* One snapshot being written. Start it as {limiter, out}. */
struct snapshot {
    struct weir_limiter *limiter;
    struct buf *out;
    uint64_t described[(WEIR_MAX_RULES + 1) / 64]; /* the rules that it has spelled out */
};

/* Adds the subjects that have changed since they were last added. Locks one part at a time. */
void snapshot_add_changes(struct snapshot *snapshot);

/* Adds every subject in one of the WEIR_PARTS parts. Returns how many have spent something. */
size_t snapshot_add_part(struct snapshot *snapshot, size_t part);

/* Adds one subject and its overflow budgets, which still count as changed if they did. */
void snapshot_add_subject(struct snapshot *snapshot, uint64_t subject);

/* These add a subject that is not in the limiter. The second is false if the budget has nothing to save. */
void snapshot_begin_record(struct snapshot *snapshot, uint64_t subject);
bool snapshot_add_budget(struct snapshot *snapshot, const struct weir_rule *rule,
                         const struct budget *budget);
void snapshot_end_record(struct snapshot *snapshot);

/* Loads snapshots into a limiter that nobody else is using yet. The memory cap does not apply. */
struct snapshot_loader {
    struct weir_limiter *limiter;
    struct weir_time now;
    struct weir_time saved; /* any moment on the clocks of the process that wrote the snapshots */
    bool only_bans;
    size_t slice, slices; /* it keeps only the parts whose number modulo `slices` is `slice`; 0 for all */
    const struct weir_rule *rules[WEIR_MAX_RULES + 1]; /* by the writer's ids */
};

/* False if the bytes are no snapshot, or without memory. What came before the fault stays loaded. */
bool snapshot_load(struct snapshot_loader *loader, struct span bytes);

/* Moves a budget from a steady clock that read `from_ns` to one that read `to_ns` at the same moment. */
void snapshot_shift(struct budget *budget, const struct weir_limit *limit, uint64_t from_ns, uint64_t to_ns);
