/* A route's `match`: reading one, and comparing two. Matching requests is in routes/. */
#pragma once

#include "config/config.h"

/* Reads "[METHOD ]PATH". The pattern points into `text`, whose method is put in upper case, into `segments`,
 * and into `decoded`, which is as long as `text`. */
bool pattern_parse(char *text, struct segment segments[CONFIG_SEGMENTS_MAX], char *decoded,
                   struct pattern *pattern, struct error *error);

/* Adds "[METHOD ]PATH". */
void pattern_add_text(struct buf *out, const struct pattern *pattern);

/* Whether it ends with a star, and the fewest segments that it matches. */
bool pattern_is_open(const struct pattern *pattern);
size_t pattern_length(const struct pattern *pattern);

/* What the segment at `index` must be, or an empty span for anything. */
struct span pattern_literal(const struct pattern *pattern, size_t index);

/* Its segment with {name}, or NULL. */
const struct segment *pattern_placeholder(const struct pattern *pattern, struct span name);

/* Whether it is a literal, or has one beside its placeholder. */
static inline bool segment_has_fixed_part(const struct segment *segment)
{
    return segment->kind == SEGMENT_LITERAL || segment->prefix.len || segment->suffix.len;
}

/* Whether some request matches both. */
bool pattern_overlaps(const struct pattern *a, const struct pattern *b);

/* Whether `wide` matches every request that matches both `a` and `b`, which overlap. */
bool pattern_covers(const struct pattern *wide, const struct pattern *a, const struct pattern *b);
