# Issued keys with two budgets each. Usage, the refusal log and the saving of budgets stay on.
listen: {address: "127.0.0.1:<port>"<weir_tls>}
admin: 127.0.0.1:<admin_port>
upstream: <origin_scheme>://127.0.0.1:<origin_port>
workers: <workers>
auth: required
tiers:
  bench:
    second: {token_bucket: <per_second>/s}
    hour: {sliding_window: <per_hour>/h}
<settings>
