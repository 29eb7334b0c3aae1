# A SaaS whose users sign in with an identity provider, and whose customers' servers use issued keys.
#
#   weir serve -c examples/identity-provider.yaml
#   weir key create -c examples/identity-provider.yaml --tier team --account acme --scope admin

upstream: http://127.0.0.1:3000
auth: required

# Have the provider put the customer's id and plan in its access tokens.
jwt:
  issuer: https://login.example.com/
  audience: api
  account: org_id
  tier: plan

default_tier: free
tiers:
  # `second` is each user's or key's own. `month` is the customer's, however many of those it has.
  free:
    second: {token_bucket: 2/s, burst: 20}
    month: {fixed_window: 10000/month, per: account, refund: [5xx]}
  team:
    second: {token_bucket: 20/s}
    month: {fixed_window: 1000000/month, per: account, refund: [5xx]}

routes:
  - match: /health
    exempt: true
  - match: /admin/*
    scope: admin
  # One budget for each application that users sign in through.
  - match: POST /v1/exports
    limits:
      exports: {sliding_window: 100/h, per: [account, "claim:client_id"]}
