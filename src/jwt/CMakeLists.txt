weir_module(jwt USES base client config PACKAGES cjose jansson)
