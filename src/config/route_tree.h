/* Every pattern of a configuration, as a tree of segments whose literal branches share one hash table. So
 * what a request matches, or another pattern overlaps, is found without looking at the rest. */
#pragma once

#include "config/condition.h"

struct route_entry {
    const struct route *route;
    const struct pattern *pattern;
    uint32_t order;       /* of the pattern in the file */
    bool has_fixed_parts; /* beside a placeholder */
    bool key_decides;     /* the condition that it is indexed by is the route's only one */
    const struct route_entry *next;
};

/* Entries that the path's place in the tree does not settle, or that may turn a request away: those with
 * conditions, a fixed part beside a placeholder, `deny` or `scope`.
 *
 * They are indexed by their `when`, so a thousand cost little more than one. Those with only `unless`, or
 * only values like `*bot*`, are tried one by one. */
struct route_group {
    const struct variable *variable; /* the `when` of each entry has a condition on it; or NULL */
    struct value_index index;        /* the entries, by that condition's patterns */
    const struct route_entry *entries;
    size_t count;
    unsigned effects; /* of all the routes */
    bool by_host;     /* see route_judges_by_host; true of any of them */
    struct route_group *next;
};

struct route_list {
    const struct route_entry *plain;
    struct route_group *groups;
};

struct route_node {
    const struct route_node *parent;
    struct span literal;               /* what leads here from the parent; empty for a {name} */
    struct route_node *any;            /* the child for a {name} */
    const struct route_node *literals; /* the other children, linked by `sibling` */
    struct route_list ending;          /* the patterns that end here */
    struct route_list open;            /* those that go on with a star */
    const struct route_node *sibling;
};

struct route_tree {
    struct route_node root;
    struct route_node **branches; /* by parent and literal; open addressing, at most half full */
    size_t mask;
    bool has_groups;
};

/* Of the configuration's routes, and in its arena. NULL without memory. */
const struct route_tree *route_tree_new(const struct config *config);

/* The child that a request's segment leads to once it is decoded, in any letter case; or NULL. */
const struct route_node *route_tree_child(const struct route_tree *tree, const struct route_node *parent,
                                          struct span segment);

/* Whether a request's segment has the placeholder's fixed parts, in the same way. If so, cuts them off. */
bool segment_fits(const struct segment *placeholder, struct span *segment);

/* Fills `found` with a struct route_entry for each pattern that some request matches along with `pattern`, in
 * the order of the file. */
void route_tree_overlapping(const struct route_tree *tree, const struct pattern *pattern, struct buf *found);
