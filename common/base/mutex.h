// A mutex that clang's thread-safety analysis can follow, which it can't with libstdc++'s. `./run lint tidy` runs that
// analysis; other compilers ignore the annotations.
#pragma once

#include <mutex>

#ifdef __clang__
#define SW_THREAD_ANNOTATION(what) __attribute__((what))
#else
#define SW_THREAD_ANNOTATION(what)
#endif

// On a field: it may be read and written only with the mutex held. A struct that can't name the instance says
// `&Owner::mutex_`, which any Owner's satisfies.
#define SW_GUARDED_BY(mutex) SW_THREAD_ANNOTATION(guarded_by(mutex))

// On a function or a lambda: its caller holds the mutex.
#define SW_REQUIRES(...) SW_THREAD_ANNOTATION(requires_capability(__VA_ARGS__))

// On a function that locks in a way which the analysis can't follow. A comment says how.
#define SW_NO_THREAD_SAFETY_ANALYSIS SW_THREAD_ANNOTATION(no_thread_safety_analysis)

namespace sw {

class SW_THREAD_ANNOTATION(capability("mutex")) Mutex {
 public:
  void lock() SW_THREAD_ANNOTATION(acquire_capability()) { mutex_.lock(); }
  void unlock() SW_THREAD_ANNOTATION(release_capability()) { mutex_.unlock(); }
  bool try_lock() SW_THREAD_ANNOTATION(try_acquire_capability(true)) { return mutex_.try_lock(); }

  // Tells the analysis what it can't see, as in a callback that is always run under the lock. It checks nothing.
  void assume_held() const SW_THREAD_ANNOTATION(assert_capability()) {}

 private:
  friend class MutexLock;
  std::mutex mutex_;
};

// Holds a Mutex until the end of its scope, or until unlock(). Condition variables can wait with it.
class SW_THREAD_ANNOTATION(scoped_lockable) MutexLock : public std::unique_lock<std::mutex> {
 public:
  explicit MutexLock(Mutex& mutex) SW_THREAD_ANNOTATION(acquire_capability(mutex)) : unique_lock(mutex.mutex_) {}
  MutexLock(const MutexLock&) = delete;
  MutexLock& operator=(const MutexLock&) = delete;
  ~MutexLock() SW_THREAD_ANNOTATION(release_capability()) {}

  void lock() SW_THREAD_ANNOTATION(acquire_capability()) { unique_lock::lock(); }
  void unlock() SW_THREAD_ANNOTATION(release_capability()) { unique_lock::unlock(); }
};

}  // namespace sw
