# A language model's API, shared out by tokens and money. docs/llm.md explains it.
#
#   export PROVIDER_URL=https://api.example.com PROVIDER_KEY=...
#   weir serve -c examples/llm.yaml
#   weir key create -c examples/llm.yaml --account research --tier scale
#
# Callers give their SDK the base URL http://127.0.0.1:8080/v1 and their own key.

upstream:
  url: ${PROVIDER_URL:-http://127.0.0.1:3000}
  set_headers:
    Authorization: Bearer ${PROVIDER_KEY:-none}  # for Anthropic's API, X-API-Key: ${PROVIDER_KEY}
auth: required
timeouts:
  response: 10min  # a long answer may be silent for a while

llm: openai
prices:  # for a million tokens; write your provider's models and prices
  "small-*": {input: 0.15, cached_input: 0.075, output: 0.60}
  "*": {input: 2.50, cached_input: 1.25, output: 10}  # without this line, any other model gets 400

default_tier: trial
tiers:
  trial:
    requests: {token_bucket: 60/min, counts: requests}
    tokens: {token_bucket: 30000/min, counts: tokens, per: [key, "body:model"]}
    spend: {fixed_window: 5/month, counts: money, per: account}
    running: {concurrent: 4}
  scale:
    requests: {token_bucket: 3000/min, counts: requests}
    tokens: {token_bucket: 2M/min, counts: tokens, per: [key, "body:model"]}
    spend: {fixed_window: 500/month, counts: money, per: account}
    running: {concurrent: 50}

routes:
  - match: [/v1/messages, /v1/messages/count_tokens]
    llm: anthropic
    deny: false
  - match: [/v1/chat/completions, /v1/responses, /v1/responses/input_tokens, /v1/embeddings]
    deny: false
  - match: [GET /v1/models, GET /v1/models/*]
    deny: false
  # Other paths would show a caller what others have stored with the provider, or are not billed in tokens.
  - match: /*
    deny: true
