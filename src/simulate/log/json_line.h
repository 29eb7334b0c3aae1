/* The JSON lines of Weir, Caddy and Traefik. */
#pragma once

#include "simulate/log/line.h"

/* `key` names the member that identifies a caller, by its own name or with its parents' and dots between.
 * It may be empty. */
enum skip json_line_read(struct span text, struct span key, struct log_line *line, struct buf *scratch);
