/* Saved budgets. The input is read as a file of frames, and, since no fuzzer finds a checksum, also as the
 * snapshot inside one. Whatever loads must be safe to decide on, and must load again once saved. */
#include <assert.h>
#include <sys/mman.h>
#include <unistd.h>

#include "budgets/journal/commands.h"
#include "budgets/journal/frame.h"
#include "fuzz.h"
#include "limiter/snapshot.h"
#include "limiter/table.h"
#include "store/clock_state.h"

static const struct weir_time now = {1000 * WEIR_SECOND, 1000 * WEIR_SECOND};

static void read_frames(struct span input)
{
    struct frame_reader reader = {.fd = memfd_create("journal", 0), .size = input.len};
    const ssize_t written = write(reader.fd, input.ptr, input.len);
    assert(written == (ssize_t)input.len);

    struct buf bytes = {0};
    for (struct frame frame; frame_next(&reader, &frame);)
        frame_read(&reader, &frame, &bytes);
    buf_fini(&bytes);
    close(reader.fd);
}

static bool load(struct weir_limiter *limiter, struct span bytes)
{
    static struct snapshot_loader loader;
    loader = (struct snapshot_loader){.limiter = limiter, .now = now, .saved = now};
    return snapshot_load(&loader, bytes);
}

static void decide_on(struct weir_limiter *limiter, uint64_t subject)
{
    for (uint32_t id = 1; id <= limiter->rules.count; id++) {
        struct weir_charge charge = {.rule = limiter->rules.by_id[id], .subject = subject, .cost = id % 3};
        if (!rule_is_companion(&charge.rule->limit) && weir_decide(limiter, &charge, 1, now).allowed)
            weir_settle(limiter, &charge, id % 4, now);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    const struct span input = {(const char *)data, size};
    read_frames(input);
    clock_state_read(&(struct clock_state){0}, input);

    struct weir_limiter *limiter = weir_limiter_new(&(struct weir_options){.seed = 1});
    load(limiter, input);
    decide_on(limiter, MAX(codec_get_fixed(&(struct reader){.rest = input}), 1));
    commands_apply(input, limiter);

    struct buf saved = {0};
    struct snapshot snapshot = {.limiter = limiter, .out = &saved};
    for (size_t part = 0; part < WEIR_PARTS; part++)
        if (limiter->shards[part].count)
            snapshot_add_part(&snapshot, part);
    const bool loads_again = load(limiter, buf_span(&saved));
    assert(loads_again);
    buf_fini(&saved);
    weir_limiter_free(limiter);
    return 0;
}
