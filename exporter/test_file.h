#pragma once

#include "exporter/needle.h"

namespace sw::exporter {

// The test needle's bytes, in memory.
struct TestFile {
  ReadOnlyFile file;
  Needle needle;

  // Made on first use, and then kept. Safe from any thread.
  static const Result<TestFile>& get();
};

}  // namespace sw::exporter
