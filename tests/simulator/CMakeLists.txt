sw_library(sw_fake_filer SOURCES fake_filer.cc fake_store.cc PUBLIC sw_sharing sw_filer_proto)

# By itself, since ThreadSanitizer must not see it.
add_library(sw_scheduler OBJECT scheduler.cc)
target_link_libraries(sw_scheduler PRIVATE sw_settings)
target_compile_options(sw_scheduler PRIVATE -O2 -fno-sanitize=all)

add_executable(simulate faulty_network.cc kernel.cc simulate.cc simulation.cc)
target_link_libraries(simulate PRIVATE sw_fake_filer sw_fuse sw_scheduler)
set_target_properties(simulate PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
sw_use_usual_headers(simulate)

# The scheduler stands in for every function that it has a __wrap_ for.
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS scheduler.cc)
file(READ scheduler.cc scheduler)
string(REGEX MATCHALL "__wrap_[A-Za-z0-9_]+" wrapped "${scheduler}")
list(TRANSFORM wrapped REPLACE "^__wrap_(.*)" "LINKER:--wrap=\\1")
target_link_options(simulate PRIVATE ${wrapped})

sw_unit_test(filer_contract_test SOURCES filer_contract_test.cc LINK sw_fake_filer)

function(sw_simulation name)
  add_test(NAME simulate_${name} COMMAND simulate ${ARGN})
  set_tests_properties(simulate_${name} PROPERTIES TIMEOUT 900)
endfunction()

if(SW_SANITIZE)
  add_dependencies(sw-sanitized-tests simulate)
  sw_simulation(everything --seeds=20)
  return()
endif()

sw_simulation(everything --seeds=400)
sw_simulation(truncates --operations=create,append,truncate,read --seeds=150)
sw_simulation(replays --seeds=20 --twice)

# The simulator must find each fault once the part of the protocol that cures it is taken out, and only then.
function(sw_fault name safeguard operations)
  sw_simulation(finds_${name} --operations=${operations} --without=${safeguard} ${ARGN})
  set_tests_properties(simulate_finds_${name} PROPERTIES
    PASS_REGULAR_EXPRESSION "no order explains this|cannot read|names, and counts")
  sw_simulation(without_${name} --operations=${operations} --seeds=15 ${ARGN})
endfunction()

sw_fault(lost_appends directory-locks create,append --filer=oldest --faults=false)
sw_fault(lost_ranges directory-locks create,overwrite --filer=oldest --faults=false)
sw_fault(two_creators directory-locks exclusive,unlink --filer=oldest --faults=false)
sw_fault(two_renamers directory-locks exclusive,rename --filer=current --faults=false)
sw_fault(orphans directory-locks exclusive,unlink,mkdir,rmdir --filer=current --faults=false)
sw_fault(miscounted_links link-locks exclusive,link,unlink --filer=current --faults=false)
sw_fault(two_lock_holders table-locks exclusive,update-locked --faults=false)
sw_fault(stale_opens walk-checks create,read,rename,mkdir,rename-directory --faults=false)
