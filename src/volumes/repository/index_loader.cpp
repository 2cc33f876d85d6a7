#include "volumes/repository/index_loader.h"

#include <fcntl.h>
#include <unistd.h>

#include <filesystem>

#include "base/random.h"
#include "sources/file/local_paths.h"
#include "volumes/erofs/index_check.h"
#include "volumes/repository/repository_files.h"

namespace feedline::volume {
namespace {

constexpr std::size_t kMaxConcurrentIndexParts = 16;

/// Smaller than a pack, since a user is waiting for the whole index.
constexpr std::uint64_t kIndexPartBytes = 2 * kMiB;

}  // namespace

Result<IndexPtr> IndexLoader::open(const VolumeStorage& primary, const VolumeStorage& local,
                                   const VersionRecord& version, const Cancel& cancel) {
  Result<IndexPtr> index = open_checked(local.index_path(version.build), version);
  const bool can_fetch = !primary.repository().is_in_place();
  if (can_fetch && !index) {
    index = fetch(primary, local, version, Repository::ReadFrom::anywhere, cancel);
  }
  // Damaged bytes may have come from the disk cache or a peer.
  if (can_fetch && failed_as(index, ErrorKind::failed)) {
    index = fetch(primary, local, version, Repository::ReadFrom::repository, cancel);
  }
  return index;
}

Result<IndexPtr> IndexLoader::open_checked(const std::string& path, const VersionRecord& version) {
  Fd file = FL_TRY(open_plain_file(path, O_RDONLY).transform_error(with_context("cannot open the index")));
  struct stat status{};
  if (::fstat(file.get(), &status) != 0 || status.st_nlink == 0) {
    return fail(ErrorKind::not_found, "it was deleted just now");
  }
  const std::string state =
      format_text("{} {} {}", version.index_digest, status.st_dev, local_paths::describe("", status).version);
  IndexPtr index = FL_TRY(VolumeIndex::open(std::move(file)));
  if (const MutexLock lock(mutex_); checked_.find(state) != nullptr) {
    return index;
  }
  // An index that remains only for a mount or a build has no version record, and so no digest.
  if (!version.index_digest.empty() && digest_of(*index) != version.index_digest) {
    return damaged_index("its SHA-256 is not the one that was published");
  }
  FL_TRY(check_index(*index));
  const MutexLock lock(mutex_);
  checked_.put(state, true);
  return index;
}

Result<IndexPtr> IndexLoader::fetch(const VolumeStorage& primary, const VolumeStorage& local,
                                    const VersionRecord& version, Repository::ReadFrom from,
                                    const Cancel& cancel) {
  const std::string key = primary.index_key(version.build);
  const std::uint64_t size = FL_TRY(primary.repository().size_of(key, cancel));
  if (version.index_bytes != 0 && size != version.index_bytes) {
    return damaged_index("its size is not the one that was published");
  }
  FL_TRY(local.repository().reserve(size));
  const std::filesystem::path path = local.index_path(version.build);
  FL_TRY(make_private_folder(path.parent_path()));
  const std::string temporary = format_text("{}.{}", path.native(), name_of(random_id()));
  const Fd file = FL_TRY(open_file(temporary, O_RDWR | O_CREAT | O_EXCL));
  Result<> fetched =
      parallel_for(divide_up(size, kIndexPartBytes), kMaxConcurrentIndexParts, [&](std::size_t part) {
        std::uint64_t offset = part * kIndexPartBytes;
        const auto write = [&](std::string_view bytes) {
          return write_at(file, bytes, std::exchange(offset, offset + bytes.size()));
        };
        return primary.repository().stream(key, offset, std::min(kIndexPartBytes, size - offset), from, write,
                                           cancel);
      });
  if (fetched && ::rename(temporary.c_str(), path.c_str()) != 0) {
    fetched = fail_errno("cannot write {}", path.native());
  }
  ::unlink(temporary.c_str());
  FL_TRY(fetched);
  return open_checked(path, version);
}

}  // namespace feedline::volume
