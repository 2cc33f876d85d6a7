// Listings on disk, by key. A database has a header for each, and the one page of a small listing. A large
// listing has a file of its own. docs/disk-formats.md has the layout.
#pragma once

#include <array>
#include <thread>

#include "database/database.h"
#include "metadata/listing.h"

namespace feedline {

/// Thread-safe. Of two concurrent calls for one key, either may come first.
class ListingStore {
 public:
  struct Options {
    std::string path;  ///< Of the database. The folder of files lies beside it, with the extension "pages".
    std::uint64_t disk_bytes = 0;
    DiskIo* disk = &system_disk_io();

    /// Called when a listing's file is deleted to make room. The space is free once the file is closed.
    std::function<void(const std::string& key)> on_file_evicted;
  };

  static Result<std::unique_ptr<ListingStore>> open(Options options);
  ListingStore(ListingStore&&) = delete;

  /// No listing if there is none, or if it is damaged. A large listing that an earlier release stored in the
  /// database is moved to a file.
  TimedListing load(const std::string& key);

  /// Replaces the key's listing. If there is no room for the new one, the key is left with none. Returns a
  /// listing with the same entries, which has its pages on disk if it is large and could be stored.
  std::shared_ptr<const Listing> save(const std::string& key, const TimedListing& listed);

  void erase(const std::string& key);

  /// Erases the listings whose keys start with `key_prefix`, and that were begun before `time`.
  void erase_older(const std::string& key_prefix, WallTime time);

  /// Calls `visit` with the key of each listing that starts with `key_prefix` and has not expired.
  void for_each_unexpired(const std::string& key_prefix,
                          const std::function<void(const std::string&)>& visit);
  void expire(const std::string& key);

  ListingFiles& files() { return *files_; }
  [[nodiscard]] std::uint64_t disk_bytes() const { return database_->disk_bytes() + files_->disk_bytes(); }
  void flush() { database_->flush(); }

 private:
  struct Header;

  static constexpr std::size_t kRowLocks = 64;

  ListingStore(Options options, std::unique_ptr<Database> database);

  std::optional<Header> header_of(const std::string& key);
  std::shared_ptr<const Listing> load_from_rows(const std::string& key, const Header& header);
  std::shared_ptr<const Listing> load_from_file(const Header& header);

  /// Writes the pages of a large listing that is in memory. Returns `listing` itself if that fails.
  std::shared_ptr<const Listing> move_to_file(std::shared_ptr<const Listing> listing);

  /// If the stored listing has the fingerprint of `header`, gives it the time of `header` and returns it.
  std::shared_ptr<const Listing> renew(const std::string& key, const Header& header,
                                       const std::shared_ptr<const Listing>& listing);

  /// Erases the rows and the file of the key's listing, and applies `changes` in the same step.
  void replace(const std::string& key, std::vector<Database::RowChange> changes);

  bool make_room(std::uint64_t bytes);
  void evict_oldest() FL_REQUIRES(eviction_mutex_);
  void erase_stray_rows();
  bool is_file_in_use(std::uint64_t number);

  /// Makes the changes to one listing's rows atomic.
  Mutex& row_lock_of(const std::string& key);

  const Options options_;
  const std::unique_ptr<Database> database_;
  const std::shared_ptr<ListingFiles> files_;
  Mutex eviction_mutex_;  // Taken before a row lock.
  std::array<Mutex, kRowLocks> row_locks_;
  std::jthread recovery_;
};

}  // namespace feedline
