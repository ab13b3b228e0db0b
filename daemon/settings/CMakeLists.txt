sw_library(sw_configuration SOURCES configuration.cc settings.cc PUBLIC sw_meta sw_host sw_view_options sw_rdma_reader)
