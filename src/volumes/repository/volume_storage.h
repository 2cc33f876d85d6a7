#pragma once

#include "volumes/repository/repository.h"
#include "volumes/repository/repository_records.h"

namespace feedline::volume {

/// The part of a store that one volume has. It is a handle, and thread-safe.
class VolumeStorage {
 public:
  /// `prefix` ends in a slash.
  VolumeStorage(std::shared_ptr<Repository> repository, std::string prefix)
      : repository_(std::move(repository)), prefix_(std::move(prefix)) {}

  struct VersionNumbers {
    std::vector<std::uint32_t> existing;  ///< In order.
    std::uint32_t last = 0;               ///< Of any version that there has been.
  };
  [[nodiscard]] Result<VersionNumbers> version_numbers(const Cancel& cancel) const;

  /// 0 stands for the newest. Fails as `not_found`.
  [[nodiscard]] Result<VersionRecord> version(std::uint32_t number, const Cancel& cancel) const;
  [[nodiscard]] Result<std::vector<VersionRecord>> versions(const Cancel& cancel) const;

  /// Fails as `exists` if another has taken the number.
  Result<> commit_version(const VersionRecord& version, const Cancel& cancel) const;

  /// The number is never used again, unless no version is left. 0 stands for all. Returns how many went.
  Result<std::size_t> delete_version(std::uint32_t number, const Cancel& cancel) const;

  [[nodiscard]] Result<std::vector<BuildHold>> holds(const Cancel& cancel) const;
  Result<BuildHold> add_hold(BuildId build, BuildId base, const Cancel& cancel) const;
  Result<> release_hold(const BuildHold& hold, const Cancel& cancel) const;

  [[nodiscard]] std::string version_key(std::uint32_t number) const;
  [[nodiscard]] std::string index_key(BuildId build) const { return prefix_ + "indexes/" + name_of(build); }
  [[nodiscard]] std::string index_path(BuildId build) const { return repository_->path_of(index_key(build)); }

  /// A file in a folder, and a prefix without its slash in a bucket.
  [[nodiscard]] std::string segment_key(BuildId segment) const {
    return prefix_ + "data/" + name_of(segment);
  }
  [[nodiscard]] std::string segment_path(BuildId segment) const {
    return repository_->path_of(segment_key(segment));
  }
  [[nodiscard]] std::string pack_key(BuildId segment, const Pack& pack) const;

  [[nodiscard]] Repository& repository() const { return *repository_; }
  [[nodiscard]] const std::string& prefix() const { return prefix_; }

  /// Tells it from all other shelves, and can be a folder's name.
  [[nodiscard]] std::string id() const { return name_of(hash_content(repository_->id() + prefix_)); }

 private:
  std::shared_ptr<Repository> repository_;
  std::string prefix_;
};

}  // namespace feedline::volume
