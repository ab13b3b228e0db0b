# The mount helper links this, and so nothing here may need gRPC or verbs.
sw_library(sw_configuration
  SOURCES configuration.cc settings.cc
  PUBLIC sw_host sw_meta_types sw_reader_options sw_view_options)
