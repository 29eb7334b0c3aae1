#include "store/clock_state.h"

#include "base/hash.h"
#include "limiter/codec.h"

enum { VERSION = 1 };

#define AGREEMENT_NS (10 * NS_PER_MS) /* a reading is good to much less */
#define SAME_STEP_NS NS_PER_S
#define SAME_PLACE_NS (60 * NS_PER_S) /* for a clock that is set by hand */
#define SHORT_GAP_NS (600 * NS_PER_S)
#define RUN_OF_STEPS_NS (NS_PER_S * 7 * 86400)

static uint64_t distance(int64_t a_ns, int64_t b_ns)
{
    return (uint64_t)MAX(a_ns, b_ns) - (uint64_t)MIN(a_ns, b_ns);
}

struct clock_state clock_state_at(uint64_t wall_ns)
{
    return (struct clock_state){.steady_ns = wall_ns};
}

static void count_gap(struct clock_state *state, struct clock_reading reading, bool patient)
{
    if (reading.system_ns + AGREEMENT_NS < clock_state_wall(state)) {
        state->rebooted = patient;
        return;
    }
    const uint64_t gap_ns = reading.system_ns - MIN(reading.system_ns, clock_state_wall(state));
    if (patient && gap_ns > SHORT_GAP_NS && reading.monotonic_ns < CLOCK_PATIENCE_NS)
        return;
    state->steady_ns += gap_ns;
    state->rebooted = false;
}

static void compare(struct clock_state *state, uint64_t system_ns)
{
    const int64_t lead_ns = (int64_t)(system_ns - state->steady_ns);
    if (distance(lead_ns, state->lead.now_ns) <= AGREEMENT_NS)
        state->shown_since_ns = 0;
    else if (!state->shown_since_ns || distance(lead_ns, state->shown_lead_ns) > SAME_STEP_NS)
        state->shown_since_ns = state->steady_ns;
    state->shown_lead_ns = lead_ns;
}

/* Machines that were cloned can share a boot's id but not an uptime. So a long gap counts only if the system
 * clock shows it too, and had not been found behind at the last reading. */
static bool is_same_boot(const struct clock_state *state, struct clock_reading reading)
{
    const uint64_t gap_ns = reading.monotonic_ns - state->monotonic_ns;
    if (reading.boot != state->boot || (int64_t)gap_ns < 0)
        return false;
    if (gap_ns <= SHORT_GAP_NS)
        return true;
    return !state->rebooted &&
           reading.system_ns + SAME_PLACE_NS >= state->steady_ns + gap_ns + (uint64_t)state->shown_lead_ns;
}

void clock_state_advance(struct clock_state *state, struct clock_reading reading, bool patient)
{
    if (is_same_boot(state, reading)) {
        state->steady_ns += reading.monotonic_ns - state->monotonic_ns;
    } else {
        state->rebooted = true;
        state->shown_since_ns = 0;
    }
    state->boot = reading.boot;
    state->monotonic_ns = reading.monotonic_ns;
    if (state->rebooted)
        count_gap(state, reading, patient);
    compare(state, reading.system_ns);
}

bool clock_state_confirm(struct clock_state *state, int64_t lead_ns)
{
    if (!state->shown_since_ns || distance(lead_ns, state->lead.now_ns) <= SAME_PLACE_NS ||
        distance(lead_ns, state->shown_lead_ns) > SAME_PLACE_NS)
        return false;
    state->shown_since_ns = 1;
    return true;
}

enum clock_step clock_state_follow(struct clock_state *state)
{
    if (!state->shown_since_ns || state->steady_ns - state->shown_since_ns < CLOCK_PATIENCE_NS)
        return CLOCK_STEP_NONE;
    struct clock_lead *lead = &state->lead;
    if (state->steady_ns - lead->stepped_ns > RUN_OF_STEPS_NS)
        lead->least_ns = lead->most_ns = lead->now_ns;

    const int64_t to_ns = state->shown_lead_ns;
    const bool returns = to_ns > lead->now_ns && distance(lead->now_ns, lead->most_ns) > SAME_PLACE_NS &&
                         distance(to_ns, lead->most_ns) <= SAME_PLACE_NS;
    *lead =
        (struct clock_lead){to_ns, MIN(lead->least_ns, to_ns), MAX(lead->most_ns, to_ns), state->steady_ns};
    state->shown_since_ns = 0;
    state->rebooted = false;
    return returns ? CLOCK_STEP_RETURN : CLOCK_STEP_TAKEN;
}

void clock_state_write(const struct clock_state *state, struct buf *out)
{
    const struct clock_lead *lead = &state->lead;
    const uint64_t fields[] = {VERSION,
                               state->boot,
                               state->monotonic_ns,
                               state->steady_ns,
                               (uint64_t)lead->now_ns,
                               (uint64_t)lead->least_ns,
                               (uint64_t)lead->most_ns,
                               lead->stepped_ns,
                               (uint64_t)state->shown_lead_ns,
                               state->shown_since_ns,
                               state->rebooted};
    buf_clear(out);
    for (size_t i = 0; i < COUNT_OF(fields); i++)
        codec_put_fixed(out, fields[i]);
    codec_put_fixed(out, hash_span(buf_span(out), 0));
}

bool clock_state_read(struct clock_state *state, struct span bytes)
{
    struct reader reader = {.rest = bytes};
    const uint64_t version = codec_get_fixed(&reader);
    state->boot = codec_get_fixed(&reader);
    state->monotonic_ns = codec_get_fixed(&reader);
    state->steady_ns = codec_get_fixed(&reader);
    state->lead.now_ns = (int64_t)codec_get_fixed(&reader);
    state->lead.least_ns = (int64_t)codec_get_fixed(&reader);
    state->lead.most_ns = (int64_t)codec_get_fixed(&reader);
    state->lead.stepped_ns = codec_get_fixed(&reader);
    state->shown_lead_ns = (int64_t)codec_get_fixed(&reader);
    state->shown_since_ns = codec_get_fixed(&reader);
    state->rebooted = codec_get_fixed(&reader);
    const uint64_t checksum = hash_span(span_take(bytes, bytes.len - reader.rest.len), 0);
    return codec_get_fixed(&reader) == checksum && !reader.failed && version == VERSION;
}
