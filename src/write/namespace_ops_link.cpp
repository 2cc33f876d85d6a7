// A bucket has no hard links, so a link is a copy with an inode of its own. It shares the original's staged
// bytes until the source has made it.
//
// Table formats commit by a link, and count on it to fail if the name is taken. So with write-back too, a
// link to a small file waits for the source's answer.

#include "base/random.h"
#include "write/namespace_ops.h"

namespace feedline::writing {
namespace {

/// A longer time between two links ends a series. It includes the first one's wait for the source.
constexpr Duration kMaxGapInTree = 2s;

/// The links of a tree are one batch.
constexpr std::uint64_t kTreePattern = 1;

}  // namespace

Result<LookupResult> NamespaceOps::make_hard_link(InodeId inode, const NameInFolder& to,
                                                  const RequestContext& context) {
  const StateLock lock(mutex_);
  const std::optional<Inode> node = inodes_.find(inode);
  if (!node) {
    return fail(ErrorKind::not_found, "it is gone");
  }
  const EntryKind kind = node->entry.kind;
  const FilePtr seen = overlay_.file_of(inode);
  const std::string path = FL_TRY(overlay_.prefix_of(to.parent)) + to.name;
  const bool is_small = (seen ? seen->content.size() : node->entry.size) <= kMaxMarkerBytes;
  const bool is_of_tree = is_linking_a_tree(*node, to.name);
  const bool may_be_contested = write_back_ && !is_of_tree && !is_named_by_content(path);
  FL_TRY(may_be_contested && !is_small && !context.resent ? check_not_in_source(path, kind, context.cancel)
                                                          : Result<>());

  const ResolvedPath resolved = FL_TRY(resolve_new(to.parent, to.name, kind, context.cancel));
  if (resolved.entry) {
    return look_up_if_resent(resolved, kind, context);
  }
  const FilePtr original = FL_TRY(overlay_.get_or_add_file(inode));
  if (original->path.empty() || original->commit_state != CommitState::accepted) {
    return fail(ErrorKind::not_found, "it is gone, or has not been stored");
  }
  overlay_.mark_changed(*original);
  const FilePtr copy = overlay_.add_copy(*original);
  overlay_.set_file(overlay_.entry_at(resolved.path), copy);
  const ChangePtr put = queue_.add_put(copy, {.original = original,
                                              .ordering = Ordering::barrier,
                                              .pattern = is_of_tree ? kTreePattern : random_id()});
  if (!may_be_contested || !is_small) {
    return acknowledge_new(resolved, {.change = put}, context.cancel);
  }

  LookupResult found;
  const auto bind_inode = [&] FL_REQUIRES(kStateLock) {
    return look_up_new(resolved, copy, {}).transform([&](LookupResult made) { found = std::move(made); });
  };
  const Cancel gives_up = [&] { return source_.congestion().in_outage() || context.cancel(); };
  if (const Result<> stored = queue_.await_if_possible(put, bind_inode, gives_up); !stored) {
    inodes_.forget(found.id, 1);
    return std::unexpected(stored.error());
  }
  return found;
}

/// Installers and `cp -l` link thousands of files under their own names, and none of those is a commit.
bool NamespaceOps::is_linking_a_tree(const Inode& original, const std::string& name) {
  const Instant now = SteadyClock::now();
  const bool goes_on = now - std::exchange(last_link_of_tree_, now) <= kMaxGapInTree;
  links_of_tree_ = original.entry.name == name ? (goes_on ? links_of_tree_ : 0) + 1 : 0;
  return links_of_tree_ > FileRun::kMinLength;
}

/// A listing may be as old as the TTL. If the source doesn't answer, the put finds out later.
Result<> NamespaceOps::check_not_in_source(const std::string& path, EntryKind kind, const Cancel& cancel) {
  const OverlayEntry* entry = overlay_.find_entry(path);
  if (entry != nullptr && !entry->changes.empty()) {
    return {};
  }
  const Cancel gives_up = [&] { return source_.congestion().in_outage() || cancel(); };
  if (!mutex_.unlocked([&] { return source_.stat(key_for(path, kind), gives_up); })) {
    return {};
  }
  overlay_.expire_listing(parent_prefix(path));
  return fail(ErrorKind::exists, "it exists");
}

}  // namespace feedline::writing
