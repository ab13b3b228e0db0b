# The same for every distribution and architecture; systemd looks there under /usr and /usr/local.
set(unit_dir lib/systemd/system)

# sw_install_unit(NAME COMPONENT) installs NAME.in. That is done by a script, since `cmake --install --prefix` may
# yet move the programs.
function(sw_install_unit name component)
  install(CODE "
    set(bindir [[${CMAKE_INSTALL_BINDIR}]])
    set(template [[${CMAKE_CURRENT_SOURCE_DIR}/${name}.in]])
    set(unit [[${unit_dir}/${name}]])
    include([[${CMAKE_CURRENT_SOURCE_DIR}/install_unit.cmake]])"
    COMPONENT ${component})
endfunction()

sw_install_unit(seaweed-vfs.service client)
sw_install_unit(seaweed-vfs@.service client)
sw_install_unit(seaweed-vfs-fuse@.service client)
sw_install_unit(sw-rdma-volume@.service volume)
install(FILES remote-fs.conf DESTINATION ${unit_dir}/remote-fs.target.d RENAME seaweed-vfs.conf)
