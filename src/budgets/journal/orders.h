/* Orders from the command line, in data_dir/budgets.orders. Only a gateway writes budgets, so a command
 * leaves its order here. A running gateway carries it out and empties the file; otherwise the next one to
 * start does. */
#pragma once

#include "budgets/journal/journal.h"

/* For a command. When a gateway is running these wait until it has obeyed, for two seconds at most. */
bool orders_reset(const struct folder *folder, struct span subject, struct error *error);
bool orders_lift(const struct folder *folder, uint64_t subject, struct error *error);

/* The saved budgets as they will be once every order is carried out; a running gateway saves first. */
struct weir_limiter *orders_foresee(const struct folder *folder, enum journal_purpose purpose,
                                    struct error *error);

/* For the gateway. Opens the file and shows commands that it is being watched, until it is closed. Or -1. */
int orders_watch(const struct folder *folder);

/* Carries out any orders. If it returns true, save and then call orders_done. */
bool orders_obey(int fd, struct weir_limiter *limiter);
void orders_done(int fd);

/* Carries out the orders in `text`, and passes over lines that are not orders. */
void orders_apply(struct span text, struct weir_limiter *limiter);
