# Runs at install time. The programs read /etc whatever their prefix, so only a system-wide install goes there.
if(CMAKE_INSTALL_PREFIX MATCHES "^(/usr(/local)?)?/?$")
  set(folder /etc/seaweedfs-vfs)
  if(EXISTS "$ENV{DESTDIR}${folder}/config" OR IS_SYMLINK "$ENV{DESTDIR}${folder}/config")
    message(STATUS "Keeping: $ENV{DESTDIR}${folder}/config")
  else()
    file(INSTALL "${CMAKE_CURRENT_LIST_DIR}/config/config" DESTINATION ${folder})
    # Removing what the manifest lists must not take the administrator's settings.
    list(POP_BACK CMAKE_INSTALL_MANIFEST_FILES)
  endif()
endif()
