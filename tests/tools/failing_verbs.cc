// For LD_PRELOAD: the failures of a card or its driver that SoftRoCE never has. While the file that SW_FAULT_FILE names
// holds "FAULT NUMBER", that call fails with that errno or status. Calls that librdmacm makes itself are left alone.
#include <dlfcn.h>
#include <rdma/rdma_cma.h>

#include <cerrno>
#include <cstdlib>
#include <fstream>
#include <iostream>
#include <optional>
#include <string>
#include <thread>

namespace {

std::optional<int> fault(std::string_view name) {
  std::string wanted;
  int number = 0;
  std::ifstream(std::getenv("SW_FAULT_FILE")) >> wanted >> number;
  if (wanted != name) return std::nullopt;
  errno = number;
  return number;
}

bool is_in_librdmacm(const void* address) {
  Dl_info found{};
  return ::dladdr(address, &found) != 0 && std::string_view(found.dli_fname).find("librdmacm") != std::string::npos;
}

template <typename Function>
Function* next(Function* /*ours*/, const char* name) {
  return reinterpret_cast<Function*>(::dlsym(RTLD_NEXT, name));
}

ibv_context_ops provider;

int post_send(ibv_qp* queue_pair, ibv_send_wr* request, ibv_send_wr** refused) {
  if (const auto number = fault("ibv_post_send")) return *number;
  return provider.post_send(queue_pair, request, refused);
}

int poll_cq(ibv_cq* queue, int max, ibv_wc* done) {
  const int count = provider.poll_cq(queue, max, done);
  if (const auto status = count > 0 ? fault("completion") : std::nullopt) done->status = ibv_wc_status(*status);
  return count;
}

}  // namespace

#define SW_NEXT(name) next(&(name), #name)
#define SW_FAULT(name) (is_in_librdmacm(__builtin_return_address(0)) ? std::nullopt : fault(#name))

extern "C" {

ibv_context** rdma_get_devices(int* num_devices) {
  return SW_FAULT(rdma_get_devices) ? nullptr : SW_NEXT(rdma_get_devices)(num_devices);
}

rdma_event_channel* rdma_create_event_channel() {
  return SW_FAULT(rdma_create_event_channel) ? nullptr : SW_NEXT(rdma_create_event_channel)();
}

int rdma_set_option(rdma_cm_id* id, int level, int optname, void* optval, size_t optlen) {
  return SW_FAULT(rdma_set_option) ? -1 : SW_NEXT(rdma_set_option)(id, level, optname, optval, optlen);
}

int rdma_bind_addr(rdma_cm_id* id, sockaddr* addr) {
  return SW_FAULT(rdma_bind_addr) ? -1 : SW_NEXT(rdma_bind_addr)(id, addr);
}

int rdma_listen(rdma_cm_id* id, int backlog) {
  return SW_FAULT(rdma_listen) ? -1 : SW_NEXT(rdma_listen)(id, backlog);
}

int rdma_create_qp(rdma_cm_id* id, ibv_pd* pd, ibv_qp_init_attr* qp_init_attr) {
  return SW_FAULT(rdma_create_qp) ? -1 : SW_NEXT(rdma_create_qp)(id, pd, qp_init_attr);
}

int rdma_get_cm_event(rdma_event_channel* channel, rdma_cm_event** event) {
  const int result = SW_NEXT(rdma_get_cm_event)(channel, event);
  if (result != 0 || (*event)->event != RDMA_CM_EVENT_ROUTE_RESOLVED) return result;
  if (const auto number = fault("route")) {
    (*event)->event = RDMA_CM_EVENT_ROUTE_ERROR;
    (*event)->status = -*number;
  }
  return 0;
}

const char* ibv_get_device_name(ibv_device* device) {
  device->transport_type = fault("iwarp") ? IBV_TRANSPORT_IWARP : IBV_TRANSPORT_IB;
  return SW_NEXT(ibv_get_device_name)(device);
}

int ibv_query_device(ibv_context* context, ibv_device_attr* device_attr) {
  if (const auto number = SW_FAULT(ibv_query_device)) return *number;
  const int result = SW_NEXT(ibv_query_device)(context, device_attr);
  if (const auto bytes = SW_FAULT(max_mr_size)) device_attr->max_mr_size = *bytes;
  return result;
}

int ibv_modify_qp(ibv_qp* qp, ibv_qp_attr* attr, int attr_mask) {
  if (const auto number = SW_FAULT(ibv_modify_qp)) return *number;
  return SW_NEXT(ibv_modify_qp)(qp, attr, attr_mask);
}

ibv_mr* ibv_reg_mr_iova2(ibv_pd* pd, void* addr, size_t length, uint64_t iova, unsigned access) {
  for (; fault("stuck"); std::this_thread::sleep_for(std::chrono::milliseconds(50))) std::cerr << "stuck\n";
  return SW_FAULT(ibv_reg_mr) ? nullptr : SW_NEXT(ibv_reg_mr_iova2)(pd, addr, length, iova, access);
}

int ibv_dereg_mr(ibv_mr* mr) {
  if (const auto number = SW_FAULT(ibv_dereg_mr)) return *number;
  return SW_NEXT(ibv_dereg_mr)(mr);
}

// Posting and polling are inline calls through the context.
ibv_pd* ibv_alloc_pd(ibv_context* context) {
  if (context->ops.post_send != post_send) {
    provider = context->ops;
    context->ops.post_send = post_send;
    context->ops.poll_cq = poll_cq;
  }
  return SW_NEXT(ibv_alloc_pd)(context);
}

}  // extern "C"
