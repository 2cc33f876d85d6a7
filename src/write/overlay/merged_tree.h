// The names as the mount shows them: the source's listings, with the ledger's names laid over them.
//
// A listing is fetched without the lock, and by the time that the lock is taken, a name may have gone back to
// a newer listing, or its folder may have moved. So what was seen is confirmed under the lock.

#pragma once

#include "write/overlay/overlay.h"

namespace feedline::writing {

/// A name, and what it stands for.
struct ResolvedPath {
  InodeId parent = 0;
  std::string path;
  std::optional<ListingEntry> entry;
  std::shared_ptr<OverlayFile> file;  ///< If the ledger has one.
  Duration valid_for = 0s;
};

class MergedTree {
 public:
  struct Sighting {
    InodeId parent = 0;
    std::string prefix;
    std::string name;
    std::optional<Catalog::ResolvedName> found;  ///< Nothing if the ledger had the answer.
    std::uint64_t settlements = 0;
  };

  /// Is shown an entry, and returns whether to go on.
  using Visitor = std::function<Result<bool>(std::uint64_t position, ResolvedPath& spot)>;

  explicit MergedTree(Overlay& ledger) : ledger_(ledger), catalog_(ledger.view.catalog()) {}

  // These take the lock themselves.
  Result<LookupResult> look_up(InodeId parent, const std::string& name, const Cancel& cancel);
  Result<> list(InodeId folder, std::uint64_t after, const FolderSink& sink, const Cancel& cancel);
  Result<Sighting> sight(InodeId parent, const std::string& name, const Cancel& cancel);

  /// Takes the lock, and keeps it.
  Result<ResolvedPath> locate(Lock& lock, InodeId parent, const std::string& name, const Cancel& cancel);

  // These need the lock.

  /// Nothing if it has to be sighted again.
  std::optional<ResolvedPath> confirm(const Sighting& sighting);

  /// Counts as a lookup by the kernel.
  Result<LookupResult> show(const ResolvedPath& spot);

  /// The file for what is there, which is taken up if the ledger has none.
  std::shared_ptr<OverlayFile> file_at(const ResolvedPath& spot);

  /// `fetched` is a listing of the folder from before the lock was taken.
  Result<> for_each(const std::string& prefix, const TimedListing& fetched, std::uint64_t after,
                    const Visitor& visit);
  bool is_empty(const std::string& prefix, const TimedListing& fetched);

  /// A file or a link whose name clashes has a second path for its key. Fails as `exists` if that one is in
  /// use, since a rename would otherwise put the key onto itself and then delete it.
  Result<> check_other_path(const std::string& path, EntryKind kind);

  Result<std::string> prefix_of(InodeId folder);

 private:
  TimedListing newest(const std::string& prefix, const TimedListing& fetched);

  Overlay& ledger_;
  Catalog& catalog_;
};

}  // namespace feedline::writing
