/* Connections, sockets and buffers, shared between tenants over all the loops of a gateway.
 *
 * While there is room, only totals are kept, and nobody's share is known. Whoever finds no room asks for a
 * census: each loop measures its holdings, allot.h judges them all together, and each loop carries out its
 * verdicts. Censuses take at most a tenth of the time. */
#pragma once

#include "net/allot.h"
#include "net/net.h"

struct shares;
struct shares_member;
struct holding;

struct holding_ops {
    /* Fills in what is held and wanted, and the state. The rest of `entry` is set already, and may be
     * changed. */
    void (*measure)(struct holding *holding, struct census_entry *entry);
    void (*give_way)(struct holding *holding, enum resource short_of);
    /* There is room for what it waits for. May be NULL if it never waits. */
    void (*go_on)(struct holding *holding);
};

/* Something that can give way: a connection, a stream or a request. list_remove of `link` ends it. */
struct holding {
    uint64_t tenant;
    uint64_t since_ms; /* when its latest request or wait began, by the loop's clock */
    bool verified;
    uint32_t entry; /* its place in the census under way, from 1; or 0 */
    const struct holding_ops *ops;
    struct list link;
};

struct shares_stats {
    uint64_t used[RESOURCE_COUNT], cap[RESOURCE_COUNT];
    uint64_t idle_gave_way[RESOURCE_COUNT], busy_gave_way[RESOURCE_COUNT];
    uint64_t waiting_bodies;
};

/* NULL without memory. It is freed after its members have left. Any thread may ask for its statistics. */
struct shares *shares_new(void);
void shares_free(struct shares *shares);
struct shares_stats shares_stats(struct shares *shares);

/* One loop's part in the shares; the functions below are for that loop. `settled` is called after each
 * census, with `calm` if much memory has come free and spare memory should be freed too. NULL on failure. */
struct shares_member *shares_join(struct shares *shares, struct net *net,
                                  void (*settled)(void *context, bool calm), void *context);

/* Its memory goes when the loop next runs. */
void shares_leave(struct shares_member *member);

void shares_set_caps(struct shares_member *member, const uint64_t caps[RESOURCE_COUNT]);

/* Leaves its `tenant` and `verified` as they are. */
void shares_add_holding(struct shares_member *member, struct holding *holding, const struct holding_ops *ops);

/* Whether `amount` more is sure to be within the cap for such a caller. If not, a census follows. */
bool shares_have_room(struct shares_member *member, enum resource resource, uint64_t amount, bool verified);

/* Connections are accepted somewhat past the caps, since only then can they say whose they are. If this is
 * false, ask again when the next census has settled. */
bool shares_may_accept(struct shares_member *member);

/* These keep the totals. Buffers that merely grow need neither. */
void shares_take(struct shares_member *member, enum resource resource, uint64_t amount);
void shares_give_back(struct shares_member *member, enum resource resource, uint64_t amount);
