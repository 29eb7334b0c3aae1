/* How a request to the API reads billing cycles. */
#pragma once

#include "admin/api_request.h"
#include "statements/cycle.h"

struct cycle_source api_cycle_source(struct api_request *request);
