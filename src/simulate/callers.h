/* Who made a logged request. A simulation has no keys and fetches no issuer's, so the log's word stands in
 * for what policy/identify.c would find. */
#pragma once

#include "simulate/log/record.h"
#include "usage/replay.h"

enum { OWN_LIMITS_MAX = 64 };

/* What the principals of one request point to while its charges are planned. */
struct caller_source {
    const struct tier *tier; /* for every caller, or NULL */
    bool has_key_field;      /* --key was given, so a line without a key had none */
    uint8_t salt;            /* keeps two simulations' proven credentials apart */
    struct buf scopes;       /* every one that a route asks for */
    uint64_t stand_ins;      /* requests whose address was taken for a key */
    struct own_terms {
        struct limit_override key[OWN_LIMITS_MAX], account[OWN_LIMITS_MAX];
        struct key_attrs record;
    } terms[CALLER_MAX_PRINCIPALS];
};

/* False without memory. */
bool caller_source_init(struct caller_source *source, const struct config *config);
void caller_source_fini(struct caller_source *source);

/* As the `name_caller` of a decision. */
bool caller_from_log(struct caller_source *source, struct decision *decision, enum auth_mode auth,
                     const struct log_record *record, const struct replay *replay);

/* Whether the record is of a question to /v1/decide. */
bool record_is_question(const struct log_record *record);
