#include "hub_cache/scratch_tree.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

namespace feedline::hub_cache {
namespace {

/// The version of each inode that has the extra lookup count.
constexpr const char* kKeptVersion = "kept";

constexpr std::uint64_t kDiskBlockBytes = 4 * kKiB;

/// A file's space on the disk, taken to have no holes.
std::uint64_t space_for(std::uint64_t size) {
  return divide_up(size, kDiskBlockBytes) * kDiskBlockBytes;
}

std::optional<struct stat> status_of(const std::string& path) {
  struct stat status{};
  return ::stat(path.c_str(), &status) == 0 ? std::optional(status) : std::nullopt;
}

/// An empty file needs no local one.
std::uint64_t size_at(const std::string& path) {
  return static_cast<std::uint64_t>(status_of(path).value_or({}).st_size);
}

}  // namespace

std::string ScratchTree::folder_name_of(const InodeTable& inodes) {
  return std::to_string(inodes.created().time_since_epoch().count());
}

ScratchTree::ScratchTree(Cache& cache, InodeTable& inodes, InodeId root)
    : cache_(cache),
      inodes_(inodes),
      folder_(format_text("{}/{}/{}", cache.folder(), kFolder, folder_name_of(inodes))) {
  inodes_.for_each_on_path(root, "", [&](InodeId id, const Inode& inode) {
    names_ += inode.is_linked && !is_generated(inode.entry) ? 1 : 0;
    count_bytes(0, size_at(path_of(id)));
  });
}

ScratchTree::~ScratchTree() {
  cache_.counters().scratch_bytes -= bytes_;
}

bool ScratchTree::is_generated(const ListingEntry& entry) {
  return entry.kind != EntryKind::folder && entry.version != kKeptVersion;
}

ListingEntry ScratchTree::describe(InodeId id, ListingEntry entry) const {
  if (const std::optional<struct stat> status = status_of(path_of(id))) {
    entry.size = static_cast<std::uint64_t>(status->st_size);
    entry.modified = from_timespec(status->st_mtim);
  }
  return entry;
}

LookupResult ScratchTree::look_up(InodeId id) {
  const std::optional<Inode> inode = id != 0 ? inodes_.find(id) : std::nullopt;
  return inode && inodes_.add_lookup_by_id(id)
             ? LookupResult{.id = id, .entry = describe(id, inode->entry), .valid_for = kForever}
             : LookupResult();
}

std::vector<std::pair<InodeId, ListingEntry>> ScratchTree::entries_in(InodeId folder) {
  std::vector<std::pair<InodeId, ListingEntry>> entries = inodes_.children(folder);
  std::erase_if(entries,
                [&](const auto& child) { return inodes_.child(folder, child.second.name) != child.first; });
  return entries;
}

Result<LookupResult> ScratchTree::make(InodeId parent, ListingEntry entry, std::string_view content) {
  const std::unique_lock lock(mutex_);
  InodeId id = inodes_.child(parent, entry.name);
  const std::optional<Inode> known = id != 0 ? inodes_.find(id) : std::nullopt;
  if (known && !is_generated(known->entry) && known->entry.kind != entry.kind) {
    return fail(ErrorKind::exists, "the name is taken");
  }
  if (!known || is_generated(known->entry)) {
    if (names_ >= kMaxNames) {
      return fail(ErrorKind::no_space, "clients may make at most {} names in a mount of the Hub", kMaxNames);
    }
    entry.version = kKeptVersion;
    entry.modified = WallClock::now();
    id = FL_TRY(inodes_.add_lookup(parent, entry));
    ++names_;
  }
  if (!content.empty()) {
    const Result<> written =
        change_content(id, content.size(), [&](const Fd& file) { return write_at(file, content, 0); });
    if (!written) {
      std::ignore = unlink_child(parent, entry.name);
      return std::unexpected(written.error());
    }
  }
  return look_up(id);
}

Result<LookupResult> ScratchTree::generate(InodeId parent, const std::string& name,
                                           const std::string& version,
                                           const std::function<Result<std::string>()>& content) {
  const auto find_complete = [&] {
    const InodeId id = inodes_.child(parent, name);
    const std::optional<Inode> known = id != 0 ? inodes_.find(id) : std::nullopt;
    const bool is_complete =
        known && known->entry.version == version && known->entry.size == size_at(path_of(id));
    return is_complete ? look_up(id) : LookupResult();
  };
  std::unique_lock lock(mutex_);
  if (LookupResult found = find_complete(); found.id != 0) {
    return found;
  }
  lock.unlock();
  const std::string bytes = FL_TRY(content());
  lock.lock();
  if (LookupResult found = find_complete(); found.id != 0) {
    return found;
  }
  std::ignore = unlink_child(parent, name);
  const ListingEntry entry{
      .name = name, .version = version, .size = bytes.size(), .modified = WallClock::now()};
  const InodeId id = FL_TRY(inodes_.add_lookup(parent, entry));
  const auto write = [&](const Fd& file) { return write_at(file, bytes, 0); };
  // No model loads without its ref, so that asks for no room, which pins or another mount may have taken.
  const std::uint64_t room = bytes.size() > kDiskBlockBytes ? bytes.size() : 0;
  if (const Result<> written = bytes.empty() ? Result<>() : change_content(id, room, write); !written) {
    forget(id, 1);
    return std::unexpected(written.error());
  }
  return LookupResult{.id = id, .entry = describe(id, entry), .valid_for = kForever};
}

Result<> ScratchTree::adopt(InodeId id) {
  const std::unique_lock lock(mutex_);
  std::optional<Inode> inode = inodes_.find(id);
  if (!inode || !inode->is_linked || !is_generated(inode->entry)) {
    return {};
  }
  inodes_.add_lookup_by_id(id);
  ++names_;
  inode->entry.version = kKeptVersion;
  return inodes_.rebind(id, inode->parent, inode->entry);
}

Result<> ScratchTree::remove(InodeId parent, const std::string& name) {
  const std::unique_lock lock(mutex_);
  return unlink_child(parent, name);
}

Result<> ScratchTree::rename(InodeId parent, const std::string& name, InodeId new_parent,
                             const std::string& new_name) {
  const InodeId id = inodes_.child(parent, name);
  FL_TRY(id != 0 ? adopt(id) : fail(ErrorKind::not_found, "there is no such name"));
  const std::unique_lock lock(mutex_);
  std::optional<Inode> inode = inodes_.find(id);
  if (!inode || inodes_.child(new_parent, new_name) == id) {
    return {};
  }
  const Result<> replaced = unlink_child(new_parent, new_name);
  FL_TRY(failed_as(replaced, ErrorKind::not_found) ? Result<>() : replaced);
  inode->entry.name = new_name;
  return inodes_.rebind(id, new_parent, inode->entry);
}

Result<std::string> ScratchTree::read(InodeId id, std::uint64_t offset, std::uint64_t length) const {
  const std::uint64_t size = size_at(path_of(id));
  std::string bytes(std::min(length, size - std::min(offset, size)), '\0');
  if (!bytes.empty()) {
    FL_TRY(read_at(FL_TRY(open_file(path_of(id), O_RDONLY)), bytes, offset));
  }
  return bytes;
}

Result<> ScratchTree::write(InodeId id, std::uint64_t offset, std::string_view bytes) {
  const std::unique_lock lock(mutex_);
  return change_content(id, offset + bytes.size(),
                        [&](const Fd& file) { return write_at(file, bytes, offset); });
}

Result<> ScratchTree::resize(InodeId id, std::uint64_t size) {
  FL_TRY(adopt(id));
  const std::unique_lock lock(mutex_);
  return change_content(id, size, [&](const Fd& file) {
    return ::ftruncate(file.get(), static_cast<off_t>(size)) == 0 ? Result<>()
                                                                  : fail_errno("cannot resize it");
  });
}

Result<> ScratchTree::set_time(InodeId id, ListingEntry entry, WallTime modified) {
  entry.modified = modified;
  inodes_.set_attributes(id, entry);
  const std::array times{as_timespec(modified), as_timespec(modified)};
  return ::utimensat(AT_FDCWD, path_of(id).c_str(), times.data(), 0) == 0 || errno == ENOENT
             ? Result<>()
             : fail_errno("cannot set its time");
}

Result<> ScratchTree::unlink_child(InodeId parent, const std::string& name) {
  const InodeId id = inodes_.child(parent, name);
  const std::optional<Inode> inode = id != 0 ? inodes_.find(id) : std::nullopt;
  if (!inode) {
    return fail(ErrorKind::not_found, "there is no such name");
  }
  if (inode->entry.kind == EntryKind::folder && !entries_in(id).empty()) {
    return fail(ErrorKind::not_empty, "the folder is not empty");
  }
  inodes_.unlink_name(id);
  if (!is_generated(inode->entry)) {
    --names_;
    forget(id, 1);
  }
  return {};
}

void ScratchTree::forget(InodeId id, std::uint64_t count) {
  if (inodes_.forget(id, count)) {
    count_bytes(size_at(path_of(id)), 0);
    ::unlink(path_of(id).c_str());
  }
}

Result<> ScratchTree::change_content(InodeId id, std::uint64_t end,
                                     const std::function<Result<>(const Fd&)>& change) {
  const std::uint64_t before = size_at(path_of(id));
  DiskSpace::ReservationPtr room;
  if (end > space_for(before)) {
    const std::uint64_t growth = space_for(end) - space_for(before);
    const std::uint64_t limit = cache_.disk_cache().usable_bytes() / 2;
    if (end <= limit && cache_.counters().scratch_bytes + growth <= limit) {
      room = cache_.disk_cache().reserve(growth, {.may_evict_active = true});
    }
    if (!room) {
      return fail(ErrorKind::no_space,
                  "what clients write into mounts of the Hub may take {}. Raise --cache-size",
                  format_size(limit));
    }
  }
  const BlockingCall blocking;
  FL_TRY(before == 0 ? make_private_folder(folder_) : Result<>());
  const Fd file = FL_TRY(open_file(path_of(id), O_WRONLY | O_CREAT));
  Result<> changed = change(file);
  count_bytes(before, size_of(file));
  return changed;
}

void ScratchTree::count_bytes(std::uint64_t before, std::uint64_t after) {
  // The difference may wrap round, and so does the sum.
  bytes_ += space_for(after) - space_for(before);
  cache_.counters().scratch_bytes += space_for(after) - space_for(before);
}

}  // namespace feedline::hub_cache
