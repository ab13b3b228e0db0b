sw_library(sw_net SOURCES tcp_stream.cc PUBLIC sw_security PRIVATE OpenSSL::SSL)
