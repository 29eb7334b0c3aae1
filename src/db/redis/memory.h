/* How full a shared store may get. A server at its maxmemory evicts or refuses whatever comes next, however
 * precious, so each kind of write stops at its own share, and what matters least stops first. What is left
 * over is for the server's buffers, which count too. */
#pragma once

#define SHARE_FOR_REPLIES "0.5"
#define SHARE_FOR_CLAIMS "0.625"
#define SHARE_FOR_BATCHES "0.75" /* of usage, of keys, and replies on their way out */
#define SHARE_FOR_BUDGETS "0.875"

/* Defines `room(share)`, which gives the bytes left in that share of maxmemory, maxmemory itself, and whether
 * the server evicts. Both sizes are infinite if there is no maxmemory, or INFO is forbidden. */
#define LUA_ROOM                                                                                             \
    "local function room(share)\n"                                                                           \
    "  local info = redis.pcall('INFO', 'memory')\n"                                                         \
    "  local function fact(name)\n"                                                                          \
    "    local _, last = string.find(type(info) == 'string' and info or '', '\\n' .. name .. ':', 1, "       \
    "true)\n"                                                                                                \
    "    return last and info:match('^[%w-]+', last + 1)\n"                                                  \
    "  end\n"                                                                                                \
    "  local most = tonumber(fact('maxmemory')) or 0\n"                                                      \
    "  if most == 0 then return math.huge, math.huge, false end\n"                                           \
    "  local used = (fact('used_memory') or 0) - (fact('mem_not_counted_for_evict') or 0)\n"                 \
    "  return most * share - used, most, fact('maxmemory_policy') ~= 'noeviction'\n"                         \
    "end\n"

#define LUA_REFUSE                                                                                           \
    "return redis.error_reply('OOM the store is so near its maxmemory that more would make it evict')"

/* Ends the script with an error if a server that evicts has filled the share for batches. Any other server
 * refuses by itself when it is full. */
#define LUA_STOP_BATCHES                                                                                     \
    LUA_ROOM                                                                                                 \
    "local left, _, evicts = room(" SHARE_FOR_BATCHES ")\n"                                                  \
    "if evicts and left < 0 then " LUA_REFUSE " end\n"
