#pragma once

#include <algorithm>
#include <array>
#include <string>
#include <string_view>
#include <vector>

#include "common/base/result.h"

namespace sw::telemetry {

// What one of the doctor's checks came to.
struct Finding {
  enum class Verdict { kOk, kNote, kWarning, kFailure };
  static constexpr std::array kVerdictNames = {"ok", "note", "warning", "failure"};

  Verdict verdict{};
  std::string check;
  std::string found;  // with the value that is needed, if it is wrong
  std::string cure;
};

class Findings {
 public:
  void ok(std::string_view check, std::string found) { add(Finding::Verdict::kOk, check, std::move(found), {}); }
  void note(std::string_view check, std::string found) { add(Finding::Verdict::kNote, check, std::move(found), {}); }
  void warning(std::string_view check, std::string found, std::string cure) {
    add(Finding::Verdict::kWarning, check, std::move(found), std::move(cure));
  }
  void failure(std::string_view check, std::string found, std::string cure) {
    add(Finding::Verdict::kFailure, check, std::move(found), std::move(cure));
  }

  // For an error whose message is the cause, a semicolon and the cure.
  void failure(std::string_view check, const Error& error) {
    std::size_t end = error.message.find("; ");
    // That one is inside gRPC's own text.
    if (end != std::string::npos && end == error.message.find("; last error")) end = error.message.find("; ", end + 1);
    end = std::min(end, error.message.size());
    failure(check, error.message.substr(0, end), error.message.substr(std::min(end + 2, error.message.size())));
  }

  const std::vector<Finding>& all() const { return all_; }

 private:
  void add(Finding::Verdict verdict, std::string_view check, std::string found, std::string cure) {
    all_.push_back({verdict, std::string(check), std::move(found), std::move(cure)});
  }

  std::vector<Finding> all_;
};

}  // namespace sw::telemetry
