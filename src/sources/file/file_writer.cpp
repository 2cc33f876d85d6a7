#include "sources/file/file_writer.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <array>
#include <climits>
#include <cstdio>

#include "base/units.h"
#include "sources/file/paths.h"

namespace feedline {
namespace {

using paths::fail_path;
using paths::open_path;

constexpr std::uint64_t kWrittenPieceBytes = 256 * kKiB;
constexpr mode_t kDefaultFileMode = 0644;

/// A writer holds a folder's lock for microseconds. One that is held this long is another program's.
constexpr Duration kFolderLockLimit = 1s;
constexpr Duration kFolderLockPoll = 1ms;

/// A name in an open folder.
struct Place {
  Fd folder;
  std::string name;
  std::string key;
  bool is_link = false;

  [[nodiscard]] Result<> check(int outcome) const {
    return outcome == 0 ? Result<>() : fail_path(errno, key);
  }
};

/// A file system has no conditional rename or unlink. This keeps Feedline's other writers out between the
/// look at a name and its change, wherever folders can be locked.
class FolderLock {
 public:
  explicit FolderLock(const Fd& folder) : folder_(folder) {
    const Instant deadline = SteadyClock::now() + kFolderLockLimit;
    while (::flock(folder.get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK &&
           SteadyClock::now() < deadline) {
      std::this_thread::sleep_for(kFolderLockPoll);
    }
  }
  FolderLock(FolderLock&&) = delete;
  ~FolderLock() { ::flock(folder_.get(), LOCK_UN); }

 private:
  const Fd& folder_;
};

enum class IfMissing : std::uint8_t { fail, make };

Result<Place> place_of(const std::string& key, IfMissing if_missing) {
  std::string_view path = trim(key, "/");
  const std::string folder(path.substr(0, path.rfind('/') + 1));
  path.remove_prefix(folder.size());
  const bool is_link = path.size() > kLinkSuffix.size() && key.ends_with(kLinkSuffix);
  Result<Fd> opened = open_path(folder, O_RDONLY | O_DIRECTORY);
  if (!opened && opened.error().kind == ErrorKind::not_found && if_missing == IfMissing::make &&
      !folder.empty()) {
    const Place above = FL_TRY(place_of(folder, if_missing));
    FL_TRY(above.check(
        ::mkdirat(above.folder.get(), above.name.c_str(), ACCESSPERMS) == 0 || errno == EEXIST ? 0 : -1));
    FL_TRY(sync_to_disk(above.folder));
    opened = open_path(folder, O_RDONLY | O_DIRECTORY);
  }
  return Place{.folder = FL_TRY(std::move(opened)),
               .name = std::string(path.substr(0, path.size() - (is_link ? kLinkSuffix.size() : 0))),
               .key = key,
               .is_link = is_link};
}

/// Empty if nothing is there.
Result<std::string> version_at(const Place& place) {
  struct stat status{};
  if (::fstatat(place.folder.get(), place.name.c_str(), &status, AT_SYMLINK_NOFOLLOW) != 0) {
    return errno == ENOENT ? Result<std::string>("") : fail_path(errno, place.key);
  }
  return paths::describe("", status).version;
}

Result<> expect_version(const Place& place, const std::string& version) {
  if (FL_TRY(version_at(place)) != version) {
    return fail(ErrorKind::stale, "{} has changed", printable("/" + place.key));
  }
  return {};
}

std::string draft_name(const Destination& to) {
  return format_text("{}upload-{:016x}", kOwnPrefix, to.attempt);
}

Result<Place> draft_of(const Destination& to) {
  Place place = FL_TRY(place_of(to.key, IfMissing::make));
  place.name = draft_name(to);
  return place;
}

Result<Fd> open_draft(const Place& draft, int flags) {
  Fd file(::openat(draft.folder.get(), draft.name.c_str(), flags | O_WRONLY | O_NOFOLLOW | O_CLOEXEC,
                   S_IRUSR | S_IWUSR));
  if (!file) {
    return errno == ENOENT ? fail(ErrorKind::stale, "the upload was ended by someone else")
                           : fail_path(errno, draft.key);
  }
  return file;
}

Result<> write_payload(const Fd& file, const Payload& bytes, std::uint64_t offset, const Cancel& cancel) {
  std::string piece;
  for (std::uint64_t done = 0; done < bytes.size; done += piece.size()) {
    if (cancel()) {
      return cancelled();
    }
    piece.resize(std::min(kWrittenPieceBytes, bytes.size - done));
    FL_TRY(bytes.read(done, piece));
    FL_TRY(write_at(file, piece, offset + done));
  }
  return {};
}

/// Not every file system keeps these, and another user's file refuses them. The bytes matter more.
void set_attributes(const Place& place, const Destination& to) {
  if ((to.mode & kModeGiven) != 0 && !place.is_link) {
    const mode_t mode = (to.mode & kPermissionBits) | (to.key.ends_with('/') ? S_IRWXU : S_IRUSR);
    ::fchmodat(place.folder.get(), place.name.c_str(), mode, AT_SYMLINK_NOFOLLOW);
  }
  if (to.modified != WallTime()) {
    const std::array<timespec, 2> times{timespec{.tv_nsec = UTIME_OMIT}, as_timespec(to.modified)};
    ::utimensat(place.folder.get(), place.name.c_str(), times.data(), AT_SYMLINK_NOFOLLOW);
  }
}

/// Like a system call, it returns 0 or sets errno. That is EEXIST if the name is taken.
int rename_to_free_name(const Place& from, const Place& to) {
  const int outcome =
      ::renameat2(from.folder.get(), from.name.c_str(), to.folder.get(), to.name.c_str(), RENAME_NOREPLACE);
  if (outcome == 0 || errno != EINVAL) {
    return outcome;
  }
  // NFS takes no flag, but its server makes a link only if the name is free.
  if (::linkat(from.folder.get(), from.name.c_str(), to.folder.get(), to.name.c_str(), 0) == 0) {
    return ::unlinkat(from.folder.get(), from.name.c_str(), 0);
  }
  return errno == EEXIST ? -1
                         : ::renameat(from.folder.get(), from.name.c_str(), to.folder.get(), to.name.c_str());
}

/// Returns the new version.
Result<std::string> rename_if_unchanged(const Place& from, const Place& place, const Destination& to) {
  const FolderLock lock(place.folder);
  FL_TRY(expect_version(place, to.replaces));
  const int outcome = to.replaces.empty() ? rename_to_free_name(from, place)
                                          : ::renameat(from.folder.get(), from.name.c_str(),
                                                       place.folder.get(), place.name.c_str());
  if (outcome != 0 && errno == EEXIST) {
    return fail(ErrorKind::stale, "{} has appeared", printable("/" + to.key));
  }
  FL_TRY(place.check(outcome));
  set_attributes(place, to);
  return version_at(place);
}

Result<std::string> move_into_place(const Place& from, const Destination& to) {
  const Place place = FL_TRY(place_of(to.key, IfMissing::make));
  std::string version = FL_TRY(rename_if_unchanged(from, place, to));
  FL_TRY(sync_to_disk(place.folder));
  return version;
}

/// An empty version stands for any.
Result<> unlink_if_unchanged(const Place& place, const std::string& version) {
  const FolderLock lock(place.folder);
  if (FL_TRY(version_at(place)).empty()) {
    return {};
  }
  if (!version.empty()) {
    FL_TRY(expect_version(place, version));
  }
  const int outcome =
      ::unlinkat(place.folder.get(), place.name.c_str(), place.key.ends_with('/') ? AT_REMOVEDIR : 0);
  return place.check(outcome == 0 || errno == ENOTEMPTY || errno == ENOTDIR || errno == ENOENT ? 0 : -1);
}

Result<std::string> make_folder(const Destination& to) {
  FL_TRY(place_of(to.key + "name", IfMissing::make));
  set_attributes(FL_TRY(place_of(to.key, IfMissing::fail)), to);
  return "";
}

Result<> write_link(const Place& draft, const Payload& bytes) {
  std::string target(std::min<std::uint64_t>(bytes.size, PATH_MAX), '\0');
  FL_TRY(bytes.read(0, target));
  return draft.check(::symlinkat(target.c_str(), draft.folder.get(), draft.name.c_str()));
}

/// Returns the part's tag. NFS and failing disks report a lost write late, and reliably only to the
/// descriptor that made it.
Result<std::string> finish_part(const Fd& file, const Part& part) {
  FL_TRY(sync_to_disk(file));
  return std::to_string(part.number);
}

Result<> seal(const Fd& file, std::uint64_t size) {
  if (size_of(file) < size) {
    return fail(ErrorKind::stale, "the upload was cut short by someone else");
  }
  if (::ftruncate(file.get(), static_cast<off_t>(size)) != 0) {
    return fail_errno("cannot write");
  }
  ::fchmod(file.get(), kDefaultFileMode);
  return sync_to_disk(file);
}

Result<> write_file(const Place& draft, const Payload& bytes, const Cancel& cancel) {
  const Fd file = FL_TRY(open_draft(draft, O_CREAT | O_EXCL));
  FL_TRY(write_payload(file, bytes, 0, cancel));
  return seal(file, bytes.size);
}

}  // namespace

Result<std::string> FileWriter::put(const Destination& to, const Payload& bytes, const Cancel& cancel) {
  if (to.key.ends_with('/')) {
    return make_folder(to);
  }
  const Place draft = FL_TRY(draft_of(to));
  const auto remove_draft = [&] { ::unlinkat(draft.folder.get(), draft.name.c_str(), 0); };
  remove_draft();  // Of an attempt that was killed.
  const Result<> written = draft.is_link ? write_link(draft, bytes) : write_file(draft, bytes, cancel);
  Result<std::string> version = written.and_then([&] { return move_into_place(draft, to); });
  if (!version) {
    remove_draft();
  }
  return version;
}

Result<std::string> FileWriter::copy(const Destination& to, const ReadRequest& original,
                                     const Cancel& /*cancel*/) {
  const Result<Place> from = place_of(original.key, IfMissing::fail);
  if (!from) {
    return std::unexpected(missing_as_stale(from.error()));
  }
  FL_TRY(expect_version(*from, original.version));
  return move_into_place(*from, to);
}

Result<> FileWriter::remove(const std::string& key, const std::string& version, const Cancel& /*cancel*/) {
  const Result<Place> place = place_of(key, IfMissing::fail);
  if (!place) {
    return place.error().kind == ErrorKind::not_found ? Result<>() : std::unexpected(place.error());
  }
  FL_TRY(unlink_if_unchanged(*place, version));
  return sync_to_disk(place->folder);
}

Result<std::string> FileWriter::begin_upload(const Destination& to, const Cancel& /*cancel*/) {
  const Place draft = FL_TRY(draft_of(to));
  FL_TRY(open_draft(draft, O_CREAT | O_TRUNC));
  return draft.name;
}

Result<std::string> FileWriter::put_part(const Destination& to, const Part& part, const Payload& bytes,
                                         const Cancel& cancel) {
  const Fd file = FL_TRY(open_draft(FL_TRY(draft_of(to)), 0));
  FL_TRY(write_payload(file, bytes, part.offset, cancel));
  return finish_part(file, part);
}

Result<std::string> FileWriter::copy_part(const Destination& to, const Part& part,
                                          const ReadRequest& original, const Cancel& cancel) {
  const Fd file = FL_TRY(open_draft(FL_TRY(draft_of(to)), 0));
  std::uint64_t offset = part.offset;
  const ByteSink sink = [&](std::string_view bytes) {
    return write_at(file, bytes, std::exchange(offset, offset + bytes.size()));
  };
  FL_TRY(source_.read(original, sink, cancel));
  return finish_part(file, part);
}

Result<std::string> FileWriter::finish_upload(const Destination& to, const std::string& /*upload*/,
                                              const std::vector<std::string>& /*tags*/, std::uint64_t size,
                                              const Cancel& /*cancel*/) {
  const Place draft = FL_TRY(draft_of(to));
  FL_TRY(seal(FL_TRY(open_draft(draft, 0)), size));
  return move_into_place(draft, to);
}

Result<> FileWriter::abort_upload(const Destination& to, const std::string& /*upload*/,
                                  const Cancel& cancel) {
  return remove(to.key.substr(0, to.key.rfind('/') + 1) + draft_name(to), "", cancel);
}

Result<> FileWriter::check_key(std::string_view key) const {
  return key.size() + 1 < PATH_MAX ? Result<>() : fail_path(ENAMETOOLONG, key);
}

}  // namespace feedline
