#include "frontends/fuse/source_files.h"

#include <climits>
#include <ranges>

#include "base/log.h"
#include "cache/catalog/attributes.h"
#include "frontends/fuse/router.h"
#include "frontends/fuse/wire.h"

namespace feedline::fuse {
namespace {

/// A reader that gets ESTALE and opens the file again should find the new version, but it doesn't wait long.
constexpr Duration kExpiryWait = 100ms;

/// Buckets keep no modes. With this one, their programs can be run.
constexpr mode_t kReadOnlyFileMode = 0755;

/// To check a folder's files takes a listing, which is mostly a wait for the source.
constexpr std::size_t kFoldersCheckedAtOnce = 32;

}  // namespace

SourceFiles::SourceFiles(Router& router, const Parts& parts, View& view, NodeId root,
                         writing::Workspace* workspace)
    : FileSystem(router, parts, workspace != nullptr ? kUsualFileMode : kReadOnlyFileMode),
      view_(view),
      root_(root) {
  if (router.features().shared_locks) {
    locks_.emplace(*parts.cluster, view, workspace, writing::session_of(parts.nodes, root),
                   std::bind_front(&SourceFiles::show_replaced, this));
  }
}

void SourceFiles::add_operations(fuse_lowlevel_ops& all) {
  using Self = SourceFiles;
  all.readlink = &dispatch<&Self::read_link, Self>;
  all.open = &dispatch<&Self::open, Self>;
  all.read = &dispatch<&Self::read, Self>;
  all.release = &dispatch<&Self::close, Self>;
}

Result<> SourceFiles::read_link(fuse_req_t request, NodeId id, const Node& node) {
  std::string target(PATH_MAX, '\0');
  FL_TRY(read_bytes(id, node, 0, target, cancel_for(request)));
  fuse_reply_readlink(request, target.c_str());
  return {};
}

Result<> SourceFiles::read(fuse_req_t request, NodeId id, const Node& node, std::size_t size, off_t offset,
                           fuse_file_info* /*file*/) {
  const auto buffer = std::make_unique_for_overwrite<char[]>(size);
  const std::uint64_t count = FL_TRY(read_bytes(id, node, offset, {buffer.get(), size}, cancel_for(request)));
  fuse_reply_buf(request, buffer.get(), count);
  return {};
}

Result<> SourceFiles::close(fuse_req_t request, NodeId id, const Node& /*node*/, fuse_file_info* file) {
  release(request, id, *file);
  if (locks_) {
    locks_->note_release(id, file->fh, cancel_for(request));
  }
  fuse_reply_err(request, 0);
  return {};
}

Result<> SourceFiles::flush(fuse_req_t request, NodeId id, const Node& /*node*/, fuse_file_info* file) {
  Result<> committed = commit(request, id, *file);
  if (locks_) {
    locks_->note_close(id, file->lock_owner, cancel_for(request));
  }
  if (committed || committed.error().kind == ErrorKind::too_large) {
    fuse_reply_err(request, committed ? 0 : EFBIG);
    return {};
  }
  return committed;
}

void SourceFiles::expire_path(std::string_view path, const Cancel& cancel) {
  if (!path.starts_with(view_.root())) {
    return;
  }
  NodeId parent = root_;
  for (const std::string_view name : split(trim(path.substr(view_.root().size()), "/"), '/')) {
    if (parent != 0 && !name.empty()) {
      const NodeId child = nodes_.child(parent, name);
      // An older kernel caches no missing name.
      if (child != 0 || router_.features().expire_only) {
        expire_name(parent, name, cancel);
      }
      parent = child;
    }
  }
  notices_.settle(cancel);
}

void SourceFiles::expire_name(NodeId parent, std::string_view name, const Cancel& cancel) {
  if (router_.features().expire_only) {
    notices_.send(expire_name_notice(router_.for_kernel(parent), name), cancel);
    return;
  }
  const NodeId id = nodes_.child(parent, name);
  const std::optional<Node> node = id != 0 ? nodes_.find(id) : std::nullopt;
  if (node && node->entry.kind == Kind::folder) {
    expire_folder(id, cancel);
  } else {
    drop_name(parent, name, cancel);
  }
}

void SourceFiles::expire_names(const std::string& path, const Cancel& cancel) {
  const Instant absences_expire = router_.absences_expire();
  // A branch moves as a whole.
  const bool is_all = view_.checkout() != nullptr;
  std::map<NodeId, std::vector<NodeId>> files_by_folder;
  nodes_.for_each([&](NodeId id, const Node& node) {
    const std::string key = key_of(node);
    if (node.root != root_ || node.parent == 0 || !(is_all || is_within(key, path) || is_within(path, key))) {
      return;
    }
    if (router_.features().expire_only) {
      expire_name(node.parent, node.entry.name, cancel);
    } else if (node.entry.kind == Kind::folder) {
      expire_folder(id, cancel);
    } else {
      files_by_folder[node.parent].push_back(id);
    }
  });
  const auto folders =
      files_by_folder | std::views::values | std::views::as_rvalue | std::ranges::to<std::vector>();
  std::ignore = side_by_side(folders.size(), kFoldersCheckedAtOnce, [&](std::size_t index) -> Result<> {
    for (const NodeId id : folders[index]) {
      FL_TRY(cancel() ? cancelled() : Result<>());
      drop_if_changed(id, cancel);
    }
    return {};
  });
  notices_.settle(cancel);
  std::ignore = sleep_for(absences_expire - SteadyClock::now(), cancel);
}

Result<bool> SourceFiles::is_still_named(NodeId id, const Node& node, const Cancel& cancel) {
  const std::optional<Node> parent = nodes_.find(node.parent);
  if (!parent) {
    return false;
  }
  const Shown shown = FL_TRY(find(node.parent, *parent, node.entry.name, cancel));
  if (shown.id != 0) {
    nodes_.forget(shown.id, 1);  // The kernel doesn't learn of this lookup.
  }
  return shown.id == id;
}

void SourceFiles::expire_folder(NodeId id, const Cancel& cancel) {
  {
    const MutexLock lock(expired_mutex_);
    expired_folders_.insert(id);
    // The kernel may forget a folder without ever asking about it.
    if (expired_folders_.size() > 2 * expired_after_pruning_) {
      std::erase_if(expired_folders_, [&](NodeId folder) { return !nodes_.find(folder); });
      expired_after_pruning_ = expired_folders_.size();
    }
  }
  notices_.send(expire_attributes_notice(id), cancel);
}

Result<bool> SourceFiles::is_outdated(NodeId id, const Node& node, const Cancel& cancel) {
  if (router_.features().expire_only || !node.named) {
    return false;
  }
  if (const MutexLock lock(expired_mutex_); expired_folders_.erase(id) == 0) {
    return false;
  }
  const Result<bool> is_named = is_still_named(id, node, cancel);
  if (!is_named) {
    const MutexLock lock(expired_mutex_);
    expired_folders_.insert(id);
    return std::unexpected(is_named.error());
  }
  if (!*is_named) {
    drop_name(node.parent, node.entry.name, [] { return true; });
  }
  return !*is_named;
}

void SourceFiles::drop_if_changed(NodeId id, const Cancel& cancel) {
  const std::optional<Node> node = nodes_.find(id);
  if (!node || !node->named) {
    return;
  }
  // In an outage the last listing answers, which says nothing about a change.
  const auto is_in_outage = [&] { return view_.source().health().in_outage(); };
  const bool is_same =
      !is_in_outage() && is_still_named(id, *node, cancel).value_or(false) && !is_in_outage();
  if (is_same) {
    notices_.send(expire_attributes_notice(id), cancel);
  } else {
    expire_name(node->parent, node->entry.name, cancel);
  }
}

void SourceFiles::drop_name(NodeId parent, std::string_view name, const Cancel& cancel) {
  notices_.send(drop_name_notice(router_.for_kernel(parent), name), cancel);
}

void SourceFiles::drop_pages(const std::string& path, const Cancel& cancel) {
  nodes_.for_each([&](NodeId id, const Node& node) {
    if (node.root == root_ && node.entry.kind == Kind::file && is_within(object_of(node).key, path)) {
      notices_.send(drop_pages_notice(id), cancel);
    }
  });
  notices_.settle(cancel);
}

void SourceFiles::refuse(fuse_req_t request, const Node& node, const Error& error) {
  if (!std::ranges::contains(std::array{ErrorKind::cancelled, ErrorKind::exists, ErrorKind::not_empty},
                             error.kind)) {
    log::warning("cannot use {}: {}", printable(key_of(node)), error.message);
  }
  if (error.kind == ErrorKind::stale && node.parent != 0) {
    const Cancel too_long = cancel_after(kExpiryWait);
    expire_name(node.parent, node.entry.name, too_long);
    notices_.settle(too_long);
  }
  FileSystem::refuse(request, node, error);
}

Object SourceFiles::object_of(const Node& node) const {
  return object_for(view_.origin(), view_.root() + node.folder, node.entry);
}

}  // namespace feedline::fuse
