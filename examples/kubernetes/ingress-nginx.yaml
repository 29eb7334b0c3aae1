# Has ingress-nginx ask the gateways of weir.yaml about each request. Put in their DECISIONS_TOKEN.
#
# The controller must allow snippets, with `allow-snippet-annotations: "true"` and `annotations-risk-level: Critical`
# in its ConfigMap. If yours does not, point a plain Ingress at the Service `weir` instead.
#
# The directives that these annotations stand for have been run in nginx, but not by the controller.
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: api
  annotations:
    nginx.ingress.kubernetes.io/auth-url: http://weir.default.svc.cluster.local:8082/forward-auth
    # These replace whatever the client sent under the same names. The last two only remove it, since Weir is never
    # told of it and some frameworks route by it.
    nginx.ingress.kubernetes.io/auth-response-headers: >-
      X-Weir-Key-Id,X-Weir-Subject,X-Weir-Issuer,X-Weir-Account,X-Weir-Tier,X-Original-URL,X-Original-Method
    nginx.ingress.kubernetes.io/auth-snippet: |
      proxy_set_header X-Weir-Token DECISIONS_TOKEN;
      # The host that nginx routes by, which a client can make differ from the one in X-Original-URL.
      proxy_set_header X-Forwarded-Host $host;
    nginx.ingress.kubernetes.io/configuration-snippet: |
      auth_request_set $weir_status $upstream_status;
      auth_request_set $weir_limit $upstream_http_x_ratelimit_limit;
      auth_request_set $weir_remaining $upstream_http_x_ratelimit_remaining;
      auth_request_set $weir_reset $upstream_http_x_ratelimit_reset;
      auth_request_set $weir_window $upstream_http_x_ratelimit_window;
      auth_request_set $weir_budgets $upstream_http_ratelimit;
      auth_request_set $weir_policy $upstream_http_ratelimit_policy;
      auth_request_set $weir_retry_after $upstream_http_retry_after;
      auth_request_set $weir_idempotency $upstream_http_x_weir_idempotency;
      auth_request_set $weir_origin $upstream_http_access_control_allow_origin;
      auth_request_set $weir_credentials $upstream_http_access_control_allow_credentials;

      # auth_request turns any status but 2xx, 401 and 403 into 500.
      error_page 500 = @weir_refused;

      add_header X-RateLimit-Limit $weir_limit always;
      add_header X-RateLimit-Remaining $weir_remaining always;
      add_header X-RateLimit-Reset $weir_reset always;
      add_header X-RateLimit-Window $weir_window always;
      add_header RateLimit $weir_budgets always;
      add_header RateLimit-Policy $weir_policy always;
      add_header Retry-After $weir_retry_after always;
      add_header X-Weir-Idempotency $weir_idempotency always;
      add_header Access-Control-Allow-Origin $weir_origin always;
      add_header Access-Control-Allow-Credentials $weir_credentials always;
      add_header Access-Control-Expose-Headers "X-RateLimit-Limit, X-RateLimit-Remaining, X-RateLimit-Reset, X-RateLimit-Window, RateLimit, RateLimit-Policy, Retry-After, X-Weir-Idempotency" always;
    nginx.ingress.kubernetes.io/server-snippet: |
      location @weir_refused {
        types { }
        default_type application/problem+json;
        add_header X-RateLimit-Limit $weir_limit always;
        add_header X-RateLimit-Remaining $weir_remaining always;
        add_header X-RateLimit-Reset $weir_reset always;
        add_header X-RateLimit-Window $weir_window always;
        add_header RateLimit $weir_budgets always;
        add_header RateLimit-Policy $weir_policy always;
        add_header Retry-After $weir_retry_after always;
        add_header Access-Control-Allow-Origin $weir_origin always;
        add_header Access-Control-Allow-Credentials $weir_credentials always;
        add_header Access-Control-Expose-Headers "X-RateLimit-Limit, X-RateLimit-Remaining, X-RateLimit-Reset, X-RateLimit-Window, RateLimit, RateLimit-Policy, Retry-After, X-Weir-Idempotency" always;
        if ($weir_status = 429) {
          return 429 '{"type":"https://iana.org/assignments/http-problem-types#quota-exceeded","title":"Too Many Requests","status":429,"detail":"Retry in $weir_retry_after s."}';
        }
        if ($weir_status = 400) {
          return 400;
        }
        return 503;
      }
spec:
  ingressClassName: nginx
  rules:
    - host: api.example.com
      http:
        paths:
          - path: /
            pathType: Prefix
            backend:
              service:
                name: api
                port: {number: 3000}
