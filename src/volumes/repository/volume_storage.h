#pragma once

#include "volumes/repository/repository.h"
#include "volumes/repository/repository_records.h"

namespace feedline::volume {

/// One volume's objects in a repository: its version records, holds, indexes and segments. A copyable handle,
/// and thread-safe.
class VolumeStorage {
 public:
  /// `prefix` ends in a slash.
  VolumeStorage(std::shared_ptr<Repository> repository, std::string prefix)
      : repository_(std::move(repository)), prefix_(std::move(prefix)) {}

  struct VersionNumbers {
    std::vector<std::uint32_t> existing;  ///< Ascending.
    std::uint32_t last = 0;               ///< The highest number ever used, deleted versions included.
  };
  [[nodiscard]] Result<VersionNumbers> version_numbers(const Cancel& cancel) const;

  /// 0 stands for the newest. Fails as `not_found`.
  [[nodiscard]] Result<VersionRecord> version(std::uint32_t number, const Cancel& cancel) const;
  [[nodiscard]] Result<std::vector<VersionRecord>> versions(const Cancel& cancel) const;

  /// Writes the version's record. Fails as `exists` if another build has taken the number.
  Result<> commit_version(const VersionRecord& version, const Cancel& cancel) const;

  /// Removes a version's record, or with 0 all records, and returns how many it removed. A number is never
  /// used again, unless no version is left.
  Result<std::size_t> delete_version(std::uint32_t number, const Cancel& cancel) const;

  [[nodiscard]] Result<std::vector<BuildHold>> holds(const Cancel& cancel) const;
  Result<BuildHold> add_hold(BuildId build, BuildId base, const Cancel& cancel) const;
  Result<> release_hold(const BuildHold& hold, const Cancel& cancel) const;

  /// Releases the holds of `build`, or without one all holds, except the hold whose name is `spared`.
  Result<> release_holds(std::optional<BuildId> build, const Cancel& cancel,
                         std::string_view spared = "") const;

  [[nodiscard]] std::unique_ptr<replay::StartTracker> track_starts() const {
    return repository_->track_starts(prefix_);
  }

  /// The names in one of the volume's folders, such as "indexes/".
  [[nodiscard]] Result<std::vector<std::string>> list(const char* folder, const Cancel& cancel) const {
    return repository_->list(prefix_ + folder, cancel);
  }

  [[nodiscard]] std::string version_key(std::uint32_t number) const;
  [[nodiscard]] std::string index_key(BuildId build) const { return prefix_ + "indexes/" + name_of(build); }
  [[nodiscard]] std::string index_path(BuildId build) const { return repository_->path_of(index_key(build)); }

  /// The key of a file if the repository is a folder. In a bucket it is the packs' prefix, without the final
  /// slash.
  [[nodiscard]] std::string segment_key(BuildId segment) const {
    return prefix_ + "data/" + name_of(segment);
  }
  [[nodiscard]] std::string segment_path(BuildId segment) const {
    return repository_->path_of(segment_key(segment));
  }
  [[nodiscard]] std::string pack_key(BuildId segment, const Pack& pack) const;

  [[nodiscard]] Repository& repository() const { return *repository_; }
  [[nodiscard]] const std::string& prefix() const { return prefix_; }

  /// Unique to this volume and repository, and valid as a folder's name.
  [[nodiscard]] std::string id() const { return name_of(hash_content(repository_->id() + prefix_)); }

 private:
  std::shared_ptr<Repository> repository_;
  std::string prefix_;
};

}  // namespace feedline::volume
