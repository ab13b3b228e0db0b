# What is installed beside the programs: man pages, completions, the config file and the manual.
set(out ${CMAKE_CURRENT_BINARY_DIR})
set(man_dir ${CMAKE_INSTALL_MANDIR}/man8)
set(bash_dir ${CMAKE_INSTALL_DATADIR}/bash-completion/completions)
set(generated)

# sw_generate(OUTPUT PROGRAM FORMAT [ALIASES name ...] [TEMPLATE file])
function(sw_generate output program format)
  cmake_parse_arguments(ARG "" "TEMPLATE" "ALIASES" ${ARGN})
  set(input /dev/null)
  if(ARG_TEMPLATE)
    set(input ${ARG_TEMPLATE})
  endif()
  add_custom_command(
    OUTPUT ${output}
    COMMAND ${program} --generate=${format} ${ARG_ALIASES} < ${input} > ${output}
    DEPENDS ${program} ${ARG_TEMPLATE}
    VERBATIM)
  set(generated ${generated} ${output} PARENT_SCOPE)
endfunction()

# sw_install_link(NAME TARGET DESTINATION)
function(sw_install_link name target destination)
  file(MAKE_DIRECTORY ${out}/links/${destination})
  file(CREATE_LINK ${target} ${out}/links/${destination}/${name} SYMBOLIC)
  install(FILES ${out}/links/${destination}/${name} DESTINATION ${destination})
endfunction()

# sw_describe(PROGRAM COMPONENT [ALIAS ...]) installs the man page and the completions.
macro(sw_describe program component)
  configure_file(man/${program}.8.in ${program}.8.in @ONLY)
  sw_generate(${program}.8 ${program} man TEMPLATE ${out}/${program}.8.in)
  sw_generate(${program}.bash ${program} bash ALIASES ${ARGN})
  sw_generate(_${program} ${program} zsh ALIASES ${ARGN})
  install(FILES ${out}/${program}.8 DESTINATION ${man_dir} COMPONENT ${component})
  install(FILES ${out}/${program}.bash DESTINATION ${bash_dir} RENAME ${program} COMPONENT ${component})
  install(FILES ${out}/_${program} DESTINATION ${CMAKE_INSTALL_DATADIR}/zsh/site-functions COMPONENT ${component})
endmacro()

sw_describe(sw-rdma-kd client sw-kd)
sw_describe(sw-rdma-volume volume)
sw_describe(sw-rdma-ctl ctl)

configure_file(man/mount.seaweedvfs.8.in mount.seaweedvfs.8 @ONLY)
install(FILES ${out}/mount.seaweedvfs.8 DESTINATION ${man_dir})

sw_install_link(sw-kd sw-rdma-kd ${CMAKE_INSTALL_BINDIR})
sw_install_link(sw-kd sw-rdma-kd ${bash_dir})
sw_install_link(sw-kd.8 sw-rdma-kd.8 ${man_dir})
sw_install_link(mount.fuse.seaweedvfs.8 mount.seaweedvfs.8 ${man_dir})
sw_install_link(umount.fuse.seaweedvfs.8 mount.seaweedvfs.8 ${man_dir})

install(SCRIPT install_config.cmake)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/docs/ DESTINATION ${CMAKE_INSTALL_DOCDIR})
install(FILES config/config DESTINATION ${CMAKE_INSTALL_DOCDIR}/examples)
install(FILES config/example.conf DESTINATION ${CMAKE_INSTALL_DATAROOTDIR}/doc/seaweedfs-rdma-volume/examples
        COMPONENT volume)

set(bus_dir ${CMAKE_INSTALL_DATADIR}/dbus-1/system.d)
install(FILES dbus/org.seaweedfs.rdma.mount.conf DESTINATION ${bus_dir})
install(FILES dbus/org.seaweedfs.rdma.exporter.conf DESTINATION ${bus_dir} COMPONENT volume)
install(FILES sysusers.conf DESTINATION lib/sysusers.d RENAME seaweedfs-rdma-volume.conf COMPONENT volume)
install(DIRECTORY monitoring/ DESTINATION ${CMAKE_INSTALL_DATADIR}/seaweedfs-rdma-ctl COMPONENT ctl)

# All that `cmake --install` needs.
add_custom_target(installable ALL DEPENDS ${generated})
add_dependencies(installable mount.seaweedvfs)
