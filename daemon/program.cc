#include "daemon/daemon.h"

int main(int argc, char** argv) {
  return sw::run_daemon(argc, argv, sw::start_rdma);
}
