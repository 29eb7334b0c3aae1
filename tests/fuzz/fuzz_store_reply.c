/* What a shared store answers: the input as a redirection, and its lines as the reply of a script. */
#include <assert.h>

#include "budgets/redis/scripts.h"
#include "db/redis/topology.h"
#include "replies/redis/scripts.h"

#include "fuzz.h"

enum { MOST_WORDS = 10 };

static void read_as_redirection(struct span text)
{
    static const struct redis_server speaker = {.endpoint.host = "speaker"};
    struct endpoint endpoint;
    if (redis_redirection(text, &speaker, &endpoint))
        assert(endpoint.port && endpoint.host[0] && memchr(endpoint.host, '\0', sizeof endpoint.host));
}

static void read_as_reply(const redisReply *reply)
{
    struct record_query query = {0};
    if (record_script_result(reply, &query) != RECORD_FAILED && query.found.state != RECORD_ABSENT)
        assert(query.found.state == RECORD_RUNNING ||
               record_ending_is_sound(query.found.state, query.found.status));
    record_drop_reply(&query.found);

    struct span value;
    assert(swap_result_at(reply, reply->elements, &value) == SWAP_FAILED);
    fleet_state_of(reply);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct span rest = {(const char *)data, size};
    redisReply words[MOST_WORDS], *elements[MOST_WORDS];
    redisReply reply = {.type = REDIS_REPLY_ARRAY, .element = elements};

    read_as_redirection(rest);
    for (; rest.len && reply.elements < MOST_WORDS; reply.elements++) {
        const struct span line = span_cut(&rest, '\n');
        elements[reply.elements] = &words[reply.elements];
        words[reply.elements] =
            (redisReply){.type = REDIS_REPLY_STRING, .str = (char *)line.ptr, .len = line.len};
    }
    read_as_reply(&reply);
    return 0;
}
