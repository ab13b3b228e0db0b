sw_library(sw_configuration SOURCES configuration.cc settings.cc PUBLIC sw_filer sw_host sw_ops_options sw_rdma_reader)
