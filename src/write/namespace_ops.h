// Making and deleting names, and changing their modes and times.

#pragma once

#include "write/file_ops.h"
#include "write/overlay/merged_tree.h"

namespace feedline::writing {

/// A change, and the file that its name had before, if the ledger had one.
struct NameChange {
  std::shared_ptr<Change> change;
  std::shared_ptr<OverlayFile> before;
};

/// Thread-safe. It takes the ledger's lock itself, unless it says otherwise.
class NamespaceOps {
 public:
  struct NewAttributes {
    std::optional<std::uint16_t> permissions;
    std::optional<WallTime> modified;
    bool is_now = false;  ///< The time was not chosen.
  };

  NamespaceOps(Overlay& ledger, UploadQueue& order, MergedTree& tree, FileOps& drafts)
      : ledger_(ledger), order_(order), tree_(tree), drafts_(drafts) {}

  /// Also opens it for writing.
  Result<LookupResult> create(InodeId parent, const std::string& name, std::uint16_t permissions,
                              const RequestContext& context);
  Result<LookupResult> make_folder(InodeId parent, const std::string& name, std::uint16_t permissions,
                                   const RequestContext& context);
  Result<LookupResult> make_link(InodeId parent, const std::string& name, const std::string& target,
                                 const RequestContext& context);
  Result<> remove(InodeId parent, const std::string& name, const RequestContext& context);
  Result<> remove_folder(InodeId parent, const std::string& name, const RequestContext& context);
  Result<> set_attributes(InodeId inode, const NewAttributes& attributes);

  /// Refuses a name that the source can't have, or that would mean something else there.
  [[nodiscard]] Result<> check_name(const std::string& path, EntryKind kind) const;

  // These need the lock.

  /// Adds a folder where there is none, or an empty one.
  NameChange add_folder(const ResolvedPath& spot, std::uint16_t mode, WallTime modified);

  /// Deletes a name. `moved` is its file, if that has another name now. There is no change if the source
  /// never had it.
  NameChange vacate(OverlayEntry& name, const std::shared_ptr<OverlayFile>& moved, Ordering rank,
                    std::uint64_t shape);

  /// An entry has come or gone.
  void touch(InodeId folder);

  /// A folder that has lost its last entry needs a marker to stay.
  void keep_folder(InodeId folder);

  /// Waits as the mount promises. If the source refuses, the names are as they were.
  Result<> acknowledge(Lock& lock, const std::vector<NameChange>& steps, const Cancel& cancel);

  /// For a repeated request whose work is in the ledger already.
  Result<> await_earlier(Lock& lock, const Cancel& cancel);

 private:
  Result<ResolvedPath> locate_new(Lock& lock, InodeId parent, const std::string& name, EntryKind kind,
                                  const RequestContext& context);
  Result<LookupResult> show_new(ResolvedPath spot, const std::shared_ptr<OverlayFile>& file);
  Result<LookupResult> show_repeated(Lock& lock, const ResolvedPath& spot, EntryKind kind,
                                     const RequestContext& context);
  Result<LookupResult> acknowledge_new(Lock& lock, const ResolvedPath& spot, const NameChange& step,
                                       const Cancel& cancel);
  Result<> finish_removal(Lock& lock, const ResolvedPath& spot, const RequestContext& context);

  Overlay& ledger_;
  UploadQueue& order_;
  MergedTree& tree_;
  FileOps& drafts_;
};

}  // namespace feedline::writing
