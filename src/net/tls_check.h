#pragma once

#include "base/buf.h"
#include "config/config.h"

/* Whether every certificate and authority that `config` names can be loaded. If not, it adds a line to
 * `faults`. */
bool tls_check_files(const struct config *config, struct buf *faults);
