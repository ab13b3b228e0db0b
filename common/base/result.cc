#include "common/base/result.h"

#include <system_error>

namespace sw {

Error system_error(std::string_view what, int error_number, Errc code) {
  return fail(code, "{}: {}", what, std::generic_category().message(error_number));
}

}  // namespace sw
