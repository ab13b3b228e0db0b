sw_library(sw_handover_state SOURCES saved_state.cc state_store.cc PUBLIC sw_base)
sw_library(sw_handover SOURCES bundle.cc PUBLIC sw_handover_state sw_host)
