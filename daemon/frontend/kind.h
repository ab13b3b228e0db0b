#pragma once

namespace sw {

// kAuto is only ever asked for, and leaves the choice to the mount helper.
enum class FrontendKind { kAuto, kModule, kFuse };

}  // namespace sw
