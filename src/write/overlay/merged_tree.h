// The names as the mount shows them: the source's listings, with the overlay's entries laid over them.
//
// A listing is fetched without the state lock. By the time that the lock is taken again, an entry may have
// been dropped in favour of a newer listing, or its folder may have moved. So each lookup is confirmed under
// the lock.

#pragma once

#include "metadata/tree_walker.h"
#include "write/overlay/overlay.h"

namespace feedline::writing {

/// A path, and what the mount shows under it.
struct ResolvedPath {
  InodeId parent = 0;
  std::string path;
  std::optional<ListingEntry> entry;  ///< Nothing if the path doesn't exist.
  FilePtr file;                       ///< Null unless the overlay has the file.
  Duration valid_for = 0s;
};

class MergedTree {
 public:
  /// A lookup that has yet to be confirmed.
  struct PendingLookup {
    InodeId parent = 0;
    std::string prefix;
    std::string name;
    std::optional<Catalog::ResolvedName> found;  ///< Nothing if the overlay alone decides.
    std::uint64_t dropped_entries = 0;
  };

  /// Is shown an entry, and returns whether to go on.
  using Visitor = std::function<Result<bool>(std::uint64_t position, ResolvedPath& resolved)>;

  MergedTree(StateMutex& mutex, StateJournal& journal, Overlay& overlay, InodeTable& inodes, Catalog& catalog,
             TreeWalker& walker)
      : mutex_(mutex),
        journal_(journal),
        overlay_(overlay),
        inodes_(inodes),
        catalog_(catalog),
        walker_(walker) {}

  Result<LookupResult> look_up(InodeId parent, const std::string& name, const Cancel& cancel)
      FL_EXCLUDES(kStateLock);
  Result<> list(InodeId folder, std::uint64_t after, const FolderSink& sink, const Cancel& cancel)
      FL_EXCLUDES(kStateLock);
  Result<std::string> prefix_of(InodeId folder) { return overlay_.prefix_of(folder); }

  /// These two release the lock while they ask the catalog.
  Result<ResolvedPath> resolve(InodeId parent, const std::string& name, const Cancel& cancel)
      FL_REQUIRES(kStateLock);
  Result<PendingLookup> begin_lookup(InodeId parent, const std::string& name, const Cancel& cancel)
      FL_REQUIRES(kStateLock);

  /// Nothing if the lookup has to begin again.
  std::optional<ResolvedPath> confirm(const PendingLookup& lookup) FL_REQUIRES(kStateLock);

  /// Gives the path an inode, and counts one lookup of it by the kernel. The caller saves the journal.
  Result<LookupResult> count_lookup(const ResolvedPath& resolved) FL_REQUIRES(kStateLock);

  /// The file under the path, which is added if the overlay has none. Null if the path doesn't exist.
  FilePtr get_or_add_file(const ResolvedPath& resolved) FL_REQUIRES(kStateLock);

  /// `fetched` is a listing of the folder from before the lock was taken. If a listing turns out damaged, the
  /// caller has to fetch the folder again.
  enum class Pass : std::uint8_t { ended, met_damage };
  Result<Pass> for_each(const std::string& prefix, const TimedListing& fetched, std::uint64_t after,
                        const Visitor& visit) FL_REQUIRES(kStateLock);

  /// The sizes of all files beneath a folder together.
  Result<std::uint64_t> total_bytes(const std::string& prefix, const Cancel& cancel) FL_EXCLUDES(kStateLock);

  /// A listing that turns out damaged counts as not empty.
  bool is_empty(const std::string& prefix, const TimedListing& fetched) FL_REQUIRES(kStateLock);

  /// A file or a link whose name clashes has a second path for its key. Fails as `exists` if that path is in
  /// use, since a rename would otherwise put the key onto itself and then delete it.
  Result<> check_other_path(const std::string& path, EntryKind kind) FL_REQUIRES(kStateLock);

 private:
  /// `count_lookup` for a request that changes nothing else, and so needn't wait for the rows of others. It
  /// ends with `save_bindings`.
  Result<LookupResult> count_plain_lookup(const ResolvedPath& resolved) FL_REQUIRES(kStateLock);
  Result<> save_bindings() FL_REQUIRES(kStateLock);
  TimedListing newest_listing(const std::string& prefix, const TimedListing& fetched);

  StateMutex& mutex_;
  StateJournal& journal_;
  Overlay& overlay_;
  InodeTable& inodes_;
  Catalog& catalog_;
  TreeWalker& walker_;

  /// The journal's position after a plain lookup last gave a file of the overlay an inode. No lookup may
  /// return that inode before the journal has it.
  std::uint64_t last_binding_ FL_GUARDED_BY(kStateLock) = 0;
};

}  // namespace feedline::writing
