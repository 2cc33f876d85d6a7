#pragma once

#include <fcntl.h>

#include <atomic>
#include <filesystem>
#include <functional>
#include <map>
#include <ranges>
#include <vector>

#include "base/mutex.h"
#include "os/disk_io.h"

namespace feedline {

/// A disk that fails on demand, as Linux does. It forgets what a failed flush should have written, and a
/// second flush succeeds. Thread-safe.
class FaultyDisk final : public DiskIo {
 public:
  enum class Writes : std::uint8_t {
    succeed,
    find_no_space,  ///< Those that would make a file longer.
    fail_halfway,
  };

  enum class Call : std::uint8_t { write, sync };
  using Hook = std::function<void(Call call, const std::string& path)>;

  /// `hook` runs before each write and flush, and may wait. Null removes it.
  void before_calls(Hook hook) {
    const MutexLock lock(mutex_);
    hook_ = std::move(hook);
  }

  void set_writes(Writes writes) { writes_ = writes; }
  void fail_syncs(bool fails) { fails_syncs_ = fails; }
  void fail_commits(bool fails) { fails_commits_ = fails; }

  /// The files of workspaces lose all that was not flushed.
  void cut_power() {
    const MutexLock lock(mutex_);
    while (!unsynced_.empty()) {
      forget(auto(unsynced_.begin()->first));
    }
  }

  Result<> write(const Fd& file, std::string_view bytes, std::uint64_t offset) override {
    run_hook(Call::write, file);
    const Writes mode = writes_;
    const MutexLock lock(mutex_);
    const std::uint64_t size = size_of(file);
    if (mode == Writes::find_no_space && offset + bytes.size() > size) {
      return fail_system(ENOSPC, "cannot write");
    }
    if (const std::string path = path_of(file); path.contains("/unsent/")) {
      std::string old(bytes.size(), '\0');
      FL_TRY(
          read_at(file, std::span(old).first(std::min(old.size(), size - std::min(size, offset))), offset));
      unsynced_[path].emplace_back(offset, std::move(old));
    }
    FL_TRY(write_at(file, bytes.substr(0, mode == Writes::fail_halfway ? bytes.size() / 2 : bytes.size()),
                    offset));
    return mode == Writes::fail_halfway ? fail_system(EIO, "cannot write") : Result<>();
  }

  /// It leaves the real disk alone, which no test unplugs.
  Result<> sync(const Fd& file) override {
    run_hook(Call::sync, file);
    const MutexLock lock(mutex_);
    if (fails_syncs_) {
      forget(path_of(file));
      return fail_system(EIO, "cannot write to the disk");
    }
    unsynced_.erase(path_of(file));
    return {};
  }

  Result<> begin_commit() override {
    return fails_commits_ ? fail_system(ENOSPC, "cannot commit") : Result<>();
  }

 private:
  static std::string path_of(const Fd& file) { return std::filesystem::read_symlink(file.path()); }

  void run_hook(Call call, const Fd& file) {
    MutexLock lock(mutex_);
    const Hook hook = hook_;
    lock.unlock();
    if (hook) {
      hook(call, path_of(file));
    }
  }

  void forget(const std::string& path) FL_REQUIRES(mutex_) {
    if (const Result<Fd> file = open_file(path, O_WRONLY)) {
      for (const auto& [offset, old] : unsynced_[path] | std::views::reverse) {
        std::ignore = write_at(*file, old, offset);
      }
    }
    unsynced_.erase(path);
  }

  std::atomic<Writes> writes_ = Writes::succeed;
  std::atomic<bool> fails_syncs_ = false;
  std::atomic<bool> fails_commits_ = false;

  Mutex mutex_;
  Hook hook_ FL_GUARDED_BY(mutex_);
  // For each file, where each write went and what was there before.
  std::map<std::string, std::vector<std::pair<std::uint64_t, std::string>>> unsynced_ FL_GUARDED_BY(mutex_);
};

}  // namespace feedline
