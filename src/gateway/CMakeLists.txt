weir_module(gateway USES admin capacity usage store proxy policy config)
