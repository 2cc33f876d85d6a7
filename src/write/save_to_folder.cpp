#include "write/save_to_folder.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "metadata/folder_attributes.h"

namespace feedline::writing {
namespace {

/// Adds the path to `created` as soon as it exists.
Result<> save_local_copy(const SourceAccess& access, const LocalCopy& copy, const std::string& path,
                         std::vector<std::string>& created, const Cancel& cancel) {
  FL_TRY(make_private_folder(std::string(parent_prefix(path))));
  ContentReader reader(access, copy.snapshot, cancel);
  std::string bytes;
  if (copy.kind == EntryKind::link) {
    bytes.resize(copy.snapshot.size);
    FL_TRY(reader.read(0, bytes));
    FL_TRY(::symlink(bytes.c_str(), path.c_str()) == 0 ? Result<>() : fail_errno("cannot create {}", path));
    created.push_back(path);
    return {};
  }
  const Fd file = FL_TRY(open_file(path, O_WRONLY | O_CREAT | O_EXCL));
  created.push_back(path);
  for (std::uint64_t offset = 0; offset < copy.snapshot.size; offset += kChunkBytes) {
    bytes.resize(std::min(kChunkBytes, copy.snapshot.size - offset));
    FL_TRY(cancel() ? cancelled() : reader.read(offset, bytes));
    FL_TRY(write_at(file, bytes, offset));
  }
  ::fchmod(file.get(), (copy.mode & kModeGiven) != 0 ? copy.mode & kPermissionBits : kRegularFileMode);
  return {};
}

/// One flush of the file system serves all files and their names.
Result<> sync_file_system_of(const std::string& folder) {
  const Fd opened = FL_TRY(open_file(folder, O_RDONLY | O_DIRECTORY));
  return ::syncfs(opened.get()) == 0 ? Result<>() : fail_errno("cannot write to {}", folder);
}

}  // namespace

Result<> save_local_copies(const SourceAccess& access, const std::vector<LocalCopy>& copies,
                           const std::string& folder, const Cancel& cancel) {
  std::vector<std::string> created;
  Result<> outcome;
  for (auto copy = copies.begin(); outcome && copy != copies.end(); ++copy) {
    outcome = save_local_copy(access, *copy, join_path(folder, copy->path), created, cancel)
                  .transform_error(with_context("cannot save " + printable(copy->path)));
  }
  if (outcome && !copies.empty()) {
    outcome = sync_file_system_of(folder);
  }
  for (const std::string& path : outcome ? std::span<std::string>() : created) {
    ::unlink(path.c_str());
  }
  return outcome;
}

}  // namespace feedline::writing
