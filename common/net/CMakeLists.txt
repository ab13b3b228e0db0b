sw_library(sw_net
  SOURCES acceptor.cc http_client.cc tcp_stream.cc url.cc web_server.cc
  PUBLIC sw_security
  PRIVATE Boost::headers OpenSSL::SSL)
