#include "common/base/result.h"

#include <cerrno>
#include <system_error>

namespace sw {

Error system_error(std::string_view what, int error_number, Errc code) {
  Error error = fail(code, "{}: {}", what, std::generic_category().message(error_number));
  if (error_number == ECONNREFUSED) error.cause = Cause::kConnectionRefused;
  return error;
}

}  // namespace sw
