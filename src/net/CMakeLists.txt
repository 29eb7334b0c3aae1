weir_module(net USES http config PACKAGES libuv libssl)
