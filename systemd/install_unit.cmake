# Runs at install time: writes `template` to `unit`, under the prefix. A line ".include NAME" becomes parts/NAME.conf,
# and @daemon_program@ and @exporter_program@ become the programs in `bindir`.
cmake_policy(VERSION 3.22)

file(READ "${template}" text)
while(text MATCHES "\\.include ([a-z]+)\n")
  file(READ "${CMAKE_CURRENT_LIST_DIR}/parts/${CMAKE_MATCH_1}.conf" part)
  string(REPLACE "${CMAKE_MATCH_0}" "${part}\n" text "${text}")
endwhile()

get_filename_component(prefix "${CMAKE_INSTALL_PREFIX}/" ABSOLUTE)
cmake_path(ABSOLUTE_PATH bindir BASE_DIRECTORY "${prefix}")
string(REPLACE "%" "%%" bindir "${bindir}")
string(REPLACE " " "\\x20" bindir "${bindir}")
string(REPLACE "@daemon_program@" "${bindir}/sw-rdma-kd" text "${text}")
string(REPLACE "@exporter_program@" "${bindir}/sw-rdma-volume" text "${text}")

cmake_path(ABSOLUTE_PATH unit BASE_DIRECTORY "${prefix}")
message(STATUS "Installing: $ENV{DESTDIR}${unit}")
file(WRITE "$ENV{DESTDIR}${unit}" "${text}")
file(CHMOD "$ENV{DESTDIR}${unit}" PERMISSIONS OWNER_READ OWNER_WRITE GROUP_READ WORLD_READ)
list(APPEND CMAKE_INSTALL_MANIFEST_FILES "${unit}")
