// For LD_PRELOAD. Makes every registration pin its pages for writing, as Linux 6.1 does. A read-only file mapping then
// fails with EFAULT on any kernel, and the exporter turns to private copies.
#include <dlfcn.h>
#include <infiniband/verbs.h>

extern "C" ibv_mr* ibv_reg_mr_iova2(ibv_pd* pd, void* addr, size_t length, uint64_t iova, unsigned access) {
  static auto* const real = reinterpret_cast<decltype(&ibv_reg_mr_iova2)>(::dlsym(RTLD_NEXT, "ibv_reg_mr_iova2"));
  return real(pd, addr, length, iova, access | IBV_ACCESS_LOCAL_WRITE);
}
