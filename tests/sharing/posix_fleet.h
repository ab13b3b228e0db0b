#pragma once

#include <filesystem>
#include <functional>

#include "tests/sharing/workload.h"

namespace sw::sharing {

// Hosts that make real system calls, each in its own view of the directory.
class PosixFleet final : public Fleet {
 public:
  PosixFleet(std::vector<std::filesystem::path> views, std::function<Result<Tree>()> survey)
      : views_(std::move(views)), survey_(std::move(survey)) {}

  std::size_t size() const override { return views_.size(); }
  bool caches_names() const override { return true; }
  bool locks_linger() const override { return true; }
  void run(Journal& journal) override;
  Result<Tree> survey() override { return survey_(); }

 private:
  const std::vector<std::filesystem::path> views_;
  const std::function<Result<Tree>()> survey_;
};

}  // namespace sw::sharing
