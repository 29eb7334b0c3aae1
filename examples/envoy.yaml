# Has Envoy ask Weir about each request. Run Weir with `decisions: 127.0.0.1:8082` and `forward_auth: envoy`.
# The API is at 127.0.0.1:3000. This file has not been run by a real Envoy.
static_resources:
  listeners:
    - address:
        socket_address: {address: 127.0.0.1, port_value: 8080}
      filter_chains:
        - filters:
            - name: envoy.filters.network.http_connection_manager
              typed_config:
                "@type": type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager
                stat_prefix: api
                # Appends the client's address to X-Forwarded-For.
                use_remote_address: true
                # Many servers read X_Weir_Key_Id as X-Weir-Key-Id.
                common_http_protocol_options: {headers_with_underscores_action: DROP_HEADER}
                route_config:
                  virtual_hosts:
                    - name: api
                      domains: ["*"]
                      routes:
                        - match: {prefix: /}
                          route: {cluster: api}
                http_filters:
                  # Weir's answer replaces only those that it has, so the client's own go first.
                  - name: envoy.filters.http.header_mutation
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.header_mutation.v3.HeaderMutation
                      mutations:
                        request_mutations:
                          - remove: x-weir-key-id
                          - remove: x-weir-subject
                          - remove: x-weir-issuer
                          - remove: x-weir-account
                          - remove: x-weir-tier
                          - remove: x-forwarded-host
                  # Any answer but 200 goes to the client as it is, except that a 5xx becomes status_on_error.
                  - name: envoy.filters.http.ext_authz
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.ext_authz.v3.ExtAuthz
                      transport_api_version: V3
                      status_on_error: {code: ServiceUnavailable}
                      # Keys, routes and limits may look at any header.
                      allowed_headers:
                        patterns:
                          - safe_regex: {regex: .+}
                      http_service:
                        # The timeout must cover a leaky bucket's longest wait.
                        server_uri: {uri: "http://127.0.0.1:8082", cluster: weir, timeout: 30s}
                        path_prefix: /forward-auth
                        authorization_response:
                          allowed_upstream_headers:
                            patterns:
                              - exact: x-weir-key-id
                              - exact: x-weir-subject
                              - exact: x-weir-issuer
                              - exact: x-weir-account
                              - exact: x-weir-tier
                          allowed_client_headers_on_success:
                            patterns:
                              - prefix: x-ratelimit-
                              - prefix: ratelimit
                              - exact: x-weir-idempotency
                  - name: envoy.filters.http.router
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.router.v3.Router

  clusters:
    - name: weir
      load_assignment:
        cluster_name: weir
        endpoints:
          - lb_endpoints:
              - endpoint:
                  address:
                    socket_address: {address: 127.0.0.1, port_value: 8082}
    - name: api
      load_assignment:
        cluster_name: api
        endpoints:
          - lb_endpoints:
              - endpoint:
                  address:
                    socket_address: {address: 127.0.0.1, port_value: 3000}
