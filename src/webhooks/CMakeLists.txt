weir_module(webhooks USES base bans client config db keys)
