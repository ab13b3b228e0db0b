add_subdirectory(meta)
add_subdirectory(chunks)
add_subdirectory(file)
