/* Outcomes in gRPC, gRPC-Web and Connect. Their clients would take a plain 429 for "unavailable". */
#pragma once

#include "http/message.h"

#define GRPC_STATUS SPAN("grpc-status")

/* Whether it is gRPC proper; gRPC-Web is not. */
bool grpc_is(const struct http_head *head);

/* Whether a response tells its outcome in GRPC_STATUS, as gRPC and gRPC-Web do. */
bool grpc_has_status(const struct http_head *response);

/* The HTTP status that stands for a value of GRPC_STATUS; 0 if it is not a number. */
unsigned grpc_http_status(struct span grpc_status);

/* Appends the fields of a gRPC error that stands for an HTTP one with these field lines. */
void grpc_put_error(struct buf *out, unsigned status, struct span lines);

/* gRPC's relatives, which work over any version of HTTP. An error is a grpc-status that scripts may read in
 * gRPC-Web, a body with "code" and "message" in a unary call of Connect, and an end-of-stream message in one
 * of its streams. */
enum rpc_protocol { RPC_NONE, RPC_GRPC_WEB, RPC_CONNECT_UNARY, RPC_CONNECT_STREAM };

enum rpc_protocol rpc_protocol_of(const struct http_head *request);

/* A whole response. Either buffer may have failed. */
struct rpc_error {
    unsigned status; /* 200, except in Connect's unary calls */
    struct buf fields, body;
};

/* Puts an error of our own, with these field lines and a problem for its body, in the request's protocol. */
void rpc_error_init(struct rpc_error *error, const struct http_head *request, unsigned status,
                    struct span lines, struct span problem);
void rpc_error_fini(struct rpc_error *error);
