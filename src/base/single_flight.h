#pragma once

#include <memory>
#include <string>
#include <unordered_map>
#include <variant>

#include "base/promise.h"
#include "base/result.h"

namespace feedline {

/// Lets one caller at a time do the work for a key, while the others wait for its result. Thread-safe, and
/// must outlive its leaders. `Shared` is what the callers of one key share besides the result.
template <class Value = std::monostate, class Shared = std::monostate>
class SingleFlight {
 public:
  /// The work that is under way for one key.
  struct Pending : Shared {
    Promise<Value> result;
  };

  /// Held by the caller that does the work. Its destruction frees the key and gives the waiters the result,
  /// or a default `Value` if none was set.
  class Leader {
   public:
    Leader(SingleFlight& owner, std::string key) : owner_(owner), key_(std::move(key)) {}
    Leader(Leader&&) = delete;
    ~Leader() {
      MutexLock lock(owner_.mutex_);
      const auto entry = owner_.pending_.extract(key_);
      lock.unlock();
      entry.mapped()->result.set_value(std::move(result_));
    }

    void set_result(Value result) { result_ = std::move(result); }

   private:
    SingleFlight& owner_;
    const std::string key_;
    Value result_{};
  };

  struct Joined {
    std::unique_ptr<Leader> leader;  ///< Null if another caller leads.
    std::shared_ptr<Pending> pending;
  };

  Joined join(const std::string& key) {
    const MutexLock lock(mutex_);
    std::shared_ptr<Pending>& pending = pending_[key];
    if (pending) {
      return {.pending = pending};
    }
    pending = std::make_shared<Pending>();
    return {.leader = std::make_unique<Leader>(*this, key), .pending = pending};
  }

  /// Waits until no other caller leads the key, and then leads it. So it serves as a mutex for each key.
  Result<std::unique_ptr<Leader>> lead(const std::string& key, const Cancel& cancel) {
    for (;;) {
      Joined joined = join(key);
      if (joined.leader) {
        return std::move(joined.leader);
      }
      if (!joined.pending->result.wait(cancel)) {
        return cancelled();
      }
    }
  }

  /// Null if no work is under way for the key.
  std::shared_ptr<Pending> find(const std::string& key) {
    const MutexLock lock(mutex_);
    const auto entry = pending_.find(key);
    return entry == pending_.end() ? nullptr : entry->second;
  }

 private:
  Mutex mutex_;
  std::unordered_map<std::string, std::shared_ptr<Pending>> pending_ FL_GUARDED_BY(mutex_);
};

}  // namespace feedline
