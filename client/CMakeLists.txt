add_subdirectory(env)
add_subdirectory(meta)
add_subdirectory(chunks)
add_subdirectory(file)

sw_library(sw_client
  SOURCES client.cc connect.cc rdma_start.cc topology.cc
  PUBLIC sw_file
  PRIVATE sw_disk_cache sw_rdma_reader sw_sync_client nlohmann_json::nlohmann_json)
