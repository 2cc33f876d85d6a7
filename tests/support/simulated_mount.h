#pragma once

#include <sys/mman.h>

#include "support/faulty_disk.h"
#include "support/scratch.h"
#include "write/workspace.h"

namespace feedline {

/// A workspace, driven by paths as the kernel would drive it, with no real mount.
class SimulatedMount {
 public:
  struct Handle {
    InodeId inode = 0;
    writing::RequestContext context;
  };

  using Opener = std::function<std::unique_ptr<Source>()>;

  SimulatedMount(Opener opener, std::string root, bool write_back, Duration hold,
                 std::uint64_t capacity = 256 * kMiB)
      : opener_(std::move(opener)),
        root_(std::move(root)),
        capacity_(capacity),
        options_{.folder = scratch_.path() + "/unsent", .write_back = write_back, .upload_delay = hold} {
    must(make_private_folder(options_.folder));
    start_daemon();
  }

  /// Restarts the worker. Inodes and handles stay valid.
  void start_worker() {
    stop();
    cache_ = must(
        Cache::open({.folder = scratch_.path(), .capacity = capacity_, .memory = 32 * kMiB, .disk = &disk_}));
    const auto view = std::make_shared<View>(*cache_, OpenedSource{{"origin", "writer"}, opener_()},
                                             View::Options{.path = root_, .not_before = WallClock::now()});
    workspace_ = must(writing::Workspace::open(view, must(InodeTable::open(inodes_)), options_));
  }

  void start_daemon() {
    inodes_ = Fd(::memfd_create("nodes", 0));
    start_worker();
  }

  void stop() {
    workspace_.reset();
    cache_.reset();
  }

  writing::Workspace* operator->() { return workspace_.get(); }
  [[nodiscard]] const std::string& folder() const { return options_.folder; }
  FaultyDisk& disk() { return disk_; }
  Cache& cache() { return *cache_; }

  /// The mount learns what others have changed.
  void refresh() { cache_->refresh("origin", root_); }

  LookupResult look_up(const std::string& path) {
    const auto [parent, name] = location_of(path);
    return parent == 0 ? LookupResult() : must(workspace_->tree().look_up(parent, name, never_cancel));
  }

  writing::NamespaceOps::NameInFolder location_of(const std::string& path) {
    const std::string_view folder = parent_prefix(path);
    return {folder.empty() ? kRootInode : look_up(std::string(trim(folder, "/"))).id,
            path.substr(folder.size())};
  }

  /// Creates the file if it is missing.
  Handle open(const std::string& path, writing::FileOps::OpenMode access) {
    Handle handle{.inode = look_up(path).id, .context = {.request_id = ++requests_, .process = 1}};
    if (handle.inode != 0) {
      must(workspace_->file_ops().open(handle.inode, access, handle.context));
    } else {
      const auto [parent, name] = location_of(path);
      handle.inode = must(workspace_->namespace_ops().create(parent, name, 0644, handle.context)).id;
    }
    return handle;
  }

  Result<> close(const Handle& handle) {
    const Result<> closed = workspace_->file_ops().close(handle.inode, handle.context);
    workspace_->file_ops().release(handle.inode, handle.context.request_id, false);
    return closed;
  }

  Result<> write(const Handle& handle, std::uint64_t offset, std::string_view bytes) {
    return workspace_->file_ops().write(handle.inode, offset, bytes, handle.context);
  }

  void kill_writer(const Handle& handle) {
    workspace_->file_ops().close_for_killed(handle.inode, handle.context.process);
    workspace_->file_ops().release(handle.inode, handle.context.request_id, false);
  }

  Result<> write_file(const std::string& path, std::string_view bytes) {
    const Handle handle = open(path, writing::FileOps::OpenMode::overwrite);
    must(write(handle, 0, bytes));
    return close(handle);
  }

  std::string read(InodeId inode, std::uint64_t offset, std::uint64_t length) {
    std::string bytes(length, '?');
    bytes.resize(must(workspace_->file_ops().read(inode, offset, bytes, never_cancel)));
    return bytes;
  }

  std::string read_file(const std::string& path) {
    const LookupResult lookup = look_up(path);
    return lookup.id == 0 ? "(missing)" : read(lookup.id, 0, lookup.entry.size + 1);
  }

  Result<> rename(const std::string& from, const std::string& to) {
    return workspace_->namespace_ops().rename(location_of(from), location_of(to),
                                              writing::NamespaceOps::IfExists::replace, {});
  }

  Result<> link(const std::string& from, const std::string& to) {
    return workspace_->namespace_ops()
        .make_hard_link(look_up(from).id, location_of(to), {})
        .transform([](const LookupResult&) {});
  }

  /// Makes the cache look full for a moment, so that all is sent or spilled.
  void spill() {
    cache_->counters().staged_bytes += capacity_;
    workspace_->file_ops().wait_for_room(0, never_cancel);
    cache_->counters().staged_bytes -= capacity_;
  }

  Result<> remove(const std::string& path) {
    const auto [parent, name] = location_of(path);
    return workspace_->namespace_ops().remove(parent, name, {});
  }

  void make_folder(const std::string& path) {
    const auto [parent, name] = location_of(path);
    must(workspace_->namespace_ops().make_folder(parent, name, 0755, {}));
  }

  std::set<std::string> list(const std::string& path) {
    std::set<std::string> names;
    const FolderSink sink{.has_room = [](const std::string&) { return true; },
                          .add = [&](const LookupResult& lookup,
                                     std::uint64_t) { EXPECT_TRUE(names.insert(lookup.entry.name).second); }};
    must(workspace_->tree().list(path.empty() ? kRootInode : look_up(path).id, 0, sink, never_cancel));
    return names;
  }

  writing::Backlog sync() {
    return must(workspace_->sync(writing::Workspace::SyncMode::wait_out_outages, never_cancel));
  }

 private:
  const Scratch scratch_;
  const Opener opener_;
  const std::string root_;
  const std::uint64_t capacity_;
  const writing::WorkspaceOptions options_;
  FaultyDisk disk_;
  Fd inodes_;
  std::atomic<std::uint64_t> requests_ = 0;
  std::unique_ptr<Cache> cache_;
  std::unique_ptr<writing::Workspace> workspace_;
};

}  // namespace feedline
