// Folders and files that exist only in one mount, and last as long as it does. The names are the inodes in
// the mount's table, and each file's bytes lie in a local file that is named after its inode. So both outlive
// a worker, and no path of a client's ever reaches the local disk.
//
// An inode that a client has made, and any folder, has one extra lookup count, which keeps it when the kernel
// forgets it. A generated file has none, since it can be generated again.
#pragma once

#include "base/async_mutex.h"
#include "inodes/inode_table.h"
#include "view/cache.h"

namespace feedline::hub_cache {

/// Each LookupResult has been counted as a lookup of the kernel's. Thread-safe.
class ScratchTree {
 public:
  static constexpr std::uint64_t kMaxNames = 100'000;

  /// The files of all mounts lie in subfolders of this one, in the cache's main folder.
  static constexpr const char* kFolder = "scratch";

  /// The name of a mount's subfolder.
  static std::string folder_name_of(const InodeTable& inodes);

  ScratchTree(Cache& cache, InodeTable& inodes, InodeId root);
  ScratchTree(ScratchTree&&) = delete;
  ~ScratchTree();

  static bool is_generated(const ListingEntry& entry);

  /// Fills in a file's present size and time.
  [[nodiscard]] ListingEntry describe(InodeId id, ListingEntry entry) const;

  /// The ID is 0 if the inode is gone.
  LookupResult look_up(InodeId id);
  std::vector<std::pair<InodeId, ListingEntry>> entries_in(InodeId folder);

  /// Makes a folder, file or link, or finds the one of that name and kind.
  Result<LookupResult> make(InodeId parent, ListingEntry entry, std::string_view content = "");

  /// Puts a generated file under a name. `content` is called unless the name has that version already.
  Result<LookupResult> generate(InodeId parent, const std::string& name, const std::string& version,
                                const std::function<Result<std::string>()>& content);

  /// Call it before a file is changed. A generated one is then the client's own.
  Result<> adopt(InodeId id);

  Result<> remove(InodeId parent, const std::string& name);
  Result<> rename(InodeId parent, const std::string& name, InodeId new_parent, const std::string& new_name);
  void forget(InodeId id, std::uint64_t count);

  /// As much of the range as the file has.
  [[nodiscard]] Result<std::string> read(InodeId id, std::uint64_t offset, std::uint64_t length) const;

  // These fail as `no_space` if the files of all mounts would take over half of the cache.
  Result<> write(InodeId id, std::uint64_t offset, std::string_view bytes);
  Result<> resize(InodeId id, std::uint64_t size);

  Result<> set_time(InodeId id, ListingEntry entry, WallTime modified);

 private:
  [[nodiscard]] std::string path_of(InodeId id) const { return format_text("{}/{}", folder_, id); }

  // These two need mutex_.
  Result<> unlink_child(InodeId parent, const std::string& name);

  /// Calls `change` on the file, after making room for it to reach `end`.
  Result<> change_content(InodeId id, std::uint64_t end,
                          const std::function<Result<>(const Fd& file)>& change);
  void count_bytes(std::uint64_t before, std::uint64_t after);

  Cache& cache_;
  InodeTable& inodes_;
  const std::string folder_;

  AsyncMutex mutex_;  // Guards `names_`, and orders all changes. Making room may wait.
  std::uint64_t names_ = 0;
  std::atomic<std::uint64_t> bytes_ = 0;
};

}  // namespace feedline::hub_cache
