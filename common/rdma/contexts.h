// The lives of librdmacm's device contexts, which the whole process shares. Safe from any thread. Include it only from
// sources in this directory.
#pragma once

#include <memory>
#include <vector>

struct ibv_context;

namespace sw::rdma {

// A context stays open while a handle to it is out, even if its device is unplugged.
using ContextHandle = std::shared_ptr<ibv_context>;

// Of the devices that are plugged in and open.
std::vector<ContextHandle> list_contexts();

bool is_plugged_in(const ibv_context& context);

// Closes the contexts of unplugged devices that no handle is out for. Returns whether any other such is left.
bool close_unplugged_contexts();

}  // namespace sw::rdma
