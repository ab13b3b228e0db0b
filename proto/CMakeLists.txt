sw_proto(sw_filer_proto filer.proto)
sw_proto(sw_reflection_proto reflection.proto)
sw_proto(sw_sync_proto volume_sync.proto)
sw_proto(sw_volume_proto volume_server.proto)
