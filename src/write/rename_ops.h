// A rename is a put under the new name, which the source makes as a copy, and then the removal of the old.
// A folder's files all move at once in the ledger, with one record of the journal, so a kill can't split
// them.

#pragma once

#include "write/namespace_ops.h"

namespace feedline::writing {

/// Thread-safe.
class RenameOps {
 public:
  struct NameInFolder {
    InodeId parent = 0;
    std::string name;
  };

  enum class IfExists : std::uint8_t { replace, fail };

  RenameOps(Overlay& ledger, UploadQueue& order, MergedTree& tree, NamespaceOps& edits)
      : ledger_(ledger), order_(order), tree_(tree), edits_(edits) {}

  Result<> rename(const NameInFolder& from, const NameInFolder& to, IfExists if_taken,
                  const RequestContext& context);

 private:
  using Listings = std::map<std::string, TimedListing>;

  /// All that lies in a folder.
  struct Survey {
    std::vector<ResolvedPath> files;
    std::vector<ResolvedPath> folders;  // Each comes before those in it.
    std::vector<std::string> unlisted;  // If there are any, the rest is incomplete.
  };

  // These need the lock.
  Result<Survey> survey(const ResolvedPath& from, const ResolvedPath& to, const Listings& listings);
  Result<> move_file(Lock& lock, const ResolvedPath& from, const ResolvedPath& to, const Cancel& cancel);
  Result<> move_folder(Lock& lock, const ResolvedPath& from, const ResolvedPath& to, Survey survey,
                       const Cancel& cancel);
  Result<> move_node(const ResolvedPath& from, const ResolvedPath& to);
  NameChange put_under(const std::shared_ptr<OverlayFile>& file, OverlayEntry& name, Ordering rank,
                       std::optional<std::uint64_t> shape);

  Overlay& ledger_;
  UploadQueue& order_;
  MergedTree& tree_;
  NamespaceOps& edits_;
};

}  // namespace feedline::writing
