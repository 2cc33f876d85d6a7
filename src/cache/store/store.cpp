// Reading and writing. Eviction, adoption, recovery and what a cluster needs are in the files beside this
// one.
#include "cache/store/store.h"

#include <ranges>

#include "base/log.h"
#include "base/packing.h"

namespace feedline {
namespace {

constexpr std::uint32_t kIndexFormat = 1;

/// A pack's space comes back whole only with its last object, so a small cache has small packs.
constexpr std::uint64_t kPacksPerCache = 64;
constexpr std::uint64_t kMaxPackBytes = 64 * kMiB;

constexpr std::uint64_t kIndexLogShare = 256;
constexpr std::uint64_t kMaxIndexLogBytes = 16 * kMiB;
constexpr std::uint64_t kMaxVerifiedFiles = 65'536;
constexpr Duration kTendInterval = 250ms;

}  // namespace

Result<std::unique_ptr<Store>> Store::open(Options options) {
  FL_TRY(make_private_folder(options.folder + "/data"));
  auto database =
      FL_TRY(Database::open({.path = options.folder + "/index.db",
                             .format = kIndexFormat,
                             .log_limit = std::min(options.capacity / kIndexLogShare, kMaxIndexLogBytes),
                             .disk = options.disk}));
  return std::unique_ptr<Store>(new Store(std::move(options), std::move(database)));
}

Store::Store(Options options, std::unique_ptr<Database> database)
    : pack_bytes_(std::clamp(options.capacity / kPacksPerCache, kChunkBytes, kMaxPackBytes)),
      usage_(options.capacity),
      index_(std::move(database), usage_),
      files_(options.folder + "/data", *options.disk),
      space_(options.capacity,
             [this, other = std::move(options.other_bytes)] {
               return files_.disk_bytes() + index_.database().disk_bytes() + other();
             }),
      verified_(kMaxVerifiedFiles) {
  index_.check_files(files_.ids());
  tend();
  tender_.emplace(kTendInterval, [this] { tend(); });
}

Store::Found Store::read(const Object& object, ReaderTag reader, std::uint64_t offset, std::span<char> out) {
  std::optional<Record> record = find(object);
  if (!record) {
    return Found::miss;
  }
  const std::optional<Checksums> checksums = record->is_packed()
                                                 ? std::move(record->checksums)
                                                 : index_.find_chunk(record->file, offset / kChunkBytes);
  if (!checksums) {
    return Found::miss;
  }
  if (!std::ranges::contains(record->readers, reader)) {
    return Found::unproven;
  }
  if (const Result<> intact = read_chunk(*record, *checksums, offset, out); !intact) {
    discard_damaged(object, *record, offset / kChunkBytes, intact.error());
    return Found::miss;
  }
  return Found::hit;
}

Result<> Store::read_chunk(const Record& record, const Checksums& checksums, std::uint64_t offset,
                           std::span<char> out) {
  const DataFolder::File file = FL_TRY(files_.open(record.file));
  const std::uint64_t start = offset - (offset % kChunkBytes);
  return read_checked({.file = *file,
                       .position = record.position + start,
                       .size = std::min(kChunkBytes, record.size - start),
                       .checksums = checksums},
                      offset - start, out);
}

std::optional<Record> Store::find(const Object& object) {
  std::optional<Record> record = index_.find(record_key(object));
  return record && record->describes(object) && files_.has(record->file) ? std::move(record) : std::nullopt;
}

bool Store::holds(const Object& object, std::uint64_t chunk) {
  const std::optional<Record> record = find(object);
  return record && (record->is_packed() || index_.find_chunk(record->file, chunk));
}

bool Store::holds(const Object& object, Run run) {
  return std::ranges::all_of(std::views::iota(run.first, run.first + run.count),
                             [&](std::uint64_t chunk) { return holds(object, chunk); });
}

void Store::admit(const Object& object, ReaderTag reader) {
  const MutexLock lock(mutex_);
  if (const std::optional<Record> old = find(object)) {
    Record record = *old;
    record.add_reader(reader);
    index_.replace(record_key(object), old, record);
  }
}

void Store::pin(const Object& object, WallTime until) {
  const MutexLock lock(mutex_);
  if (const std::optional<Record> old = find(object); old && old->pinned_until < until) {
    Record record = *old;
    record.pinned_until = until;
    index_.replace(record_key(object), old, record);
  }
}

void Store::set_pin(const Object& object, WallTime until) {
  const MutexLock lock(mutex_);
  if (const std::optional<Record> old = find(object); old && old->pinned_until != until) {
    Record record = *old;
    record.pinned_until = until;
    index_.replace(record_key(object), old, record);
    usage_.shelve(std::string(group_of(record_key(object))), {});
  }
}

std::optional<Object> Store::find_own(const std::string& origin, const std::string& key) {
  Object object{.origin = origin, .key = key};
  for (const std::string& prefix : {plain_key(origin, key), huge_keys(origin, key)}) {
    index_.for_each(prefix, [&](const std::string&, const Record& record) {
      object.size = record.held > 0 && record.held == record.size ? record.size : object.size;
      return true;
    });
  }
  return object.size > 0 && find(object) ? std::optional(object) : std::nullopt;
}

void Store::note_read(const Object& object, std::uint64_t missed_bytes) {
  usage_.note_read(group_of(record_key(object)), missed_bytes, WallClock::now());
}

bool Store::write(const Object& object, std::uint64_t chunk, std::string_view bytes, ReaderTag reader,
                  Space::Room& room) {
  // An index that can't be read might hide the object's pin, and one that can't be written has to stay small.
  if (!index_.database().is_healthy()) {
    return false;
  }
  const Result<> written = object.is_small() ? write_packed(object, bytes, reader, *room)
                                             : write_chunk(object, chunk, bytes, reader, *room);
  room->spend(bytes.size());
  // A file that is gone was evicted meanwhile, or is replaced at the next write.
  if (!written && written.error().kind != ErrorKind::not_found) {
    log::warning("the cache disk takes no more ({}), so reads pass through", written.error().message);
    space_.note_disk_full();
  }
  return written.has_value();
}

Result<> Store::write_packed(const Object& object, std::string_view bytes, ReaderTag reader,
                             const Space::Reservation& room) {
  Record record{.version = object.version,
                .size = object.size,
                .held = object.size,
                .readers = {reader},
                .checksums = checksums_of(bytes)};
  const std::string key = record_key(object);
  OpenPack& pack = packs_[next_pack_++ % packs_.size()];
  const MutexLock turn(pack.mutex);
  Result<std::uint64_t> position = append(pack, bytes);
  const Lock lock(*this);
  // A pack goes with its last object, which may have been evicted meanwhile.
  if (!files_.has(pack.file)) {
    position = append(pack, bytes);
  }
  record.position = FL_TRY(position);
  record.file = pack.file;
  const std::optional<Record> old = index_.find(key);
  record.pinned_until = std::max(room.pinned_until(), old ? old->pinned_until : WallTime());
  watchers_.notify(key);
  Holes holes;
  replace(key, old, record, holes);
  punch(holes);
  if (room.is_copy()) {
    note_copy(key, 0, true);
  }
  return {};
}

Result<std::uint64_t> Store::append(OpenPack& pack, std::string_view bytes) {
  if (pack.end + bytes.size() > pack_bytes_ || !files_.open(pack.file)) {
    pack.file = FL_TRY(files_.create());
    pack.end = 0;
  }
  FL_TRY(files_.write(pack.file, bytes, pack.end));
  return std::exchange(pack.end, pack.end + bytes.size());
}

Result<> Store::write_chunk(const Object& object, std::uint64_t chunk, std::string_view bytes,
                            ReaderTag reader, const Space::Reservation& room) {
  const Index::NewChunk row{.number = chunk, .checksums = checksums_of(bytes)};
  const FileId file = FL_TRY(file_for(object));
  FL_TRY(files_.write(file, bytes, chunk * kChunkBytes));
  files_.write_back({.file = file, .offset = chunk * kChunkBytes, .length = bytes.size()});

  const MutexLock lock(mutex_);
  const std::optional<Record> old = find(object);
  if (!old || old->file != file) {
    return fail(ErrorKind::not_found, "its file was evicted");
  }
  Record record = *old;
  // A chunk whose row was lost has been counted before.
  record.held = std::min(record.size, record.held + (index_.find_chunk(file, chunk) ? 0 : bytes.size()));
  record.pinned_until = std::max(room.pinned_until(), record.pinned_until);
  record.add_reader(reader);
  // A group is a copy or not as its first chunk was.
  if (room.is_copy() && chunks_in_group(file, chunk).empty()) {
    note_copy(record_key(object), chunk, true);
  }
  index_.replace(record_key(object), old, record, {&row, 1});
  return {};
}

Result<FileId> Store::file_for(const Object& object) {
  const std::string key = record_key(object);
  const Lock lock(*this);
  const std::optional<Record> old = index_.find(key);
  if (old && old->describes(object) && files_.open(old->file)) {
    return old->file;
  }
  Record record{.version = object.version, .size = object.size, .file = FL_TRY(files_.create())};
  record.pinned_until = old ? old->pinned_until : WallTime();
  // A pin passes from the other versions to this one.
  index_.for_each(huge_keys(object.origin, object.key),
                  [&](const std::string& other_key, const Record& other) {
                    if (other_key != key && other.is_pinned()) {
                      Record unpinned = other;
                      record.pinned_until = std::exchange(unpinned.pinned_until, {});
                      index_.replace(other_key, other, unpinned);
                    }
                    return true;
                  });
  watchers_.notify(key);
  Holes holes;
  replace(key, old, record, holes);
  punch(holes);
  return record.file;
}

DataFolder::File Store::whole_file(const Object& object, ReaderTag reader) {
  const MutexLock lock(mutex_);
  const std::optional<Record> record = find(object);
  if (!record || !std::ranges::contains(record->readers, reader)) {
    return nullptr;
  }
  const std::string* stamp = verified_.find(bytes_of(record->file));
  const DataFolder::File file = files_.open(record->file).value_or(nullptr);
  if (stamp == nullptr || !file || *stamp != stamp_of(*file)) {
    return nullptr;
  }
  return lend(record->file, file);
}

DataFolder::File Store::hold(const Object& object) {
  const MutexLock lock(mutex_);
  const std::optional<Record> record = find(object);
  const DataFolder::File file = record ? files_.open(record->file).value_or(nullptr) : nullptr;
  return file ? lend(record->file, file) : nullptr;
}

DataFolder::File Store::lend(FileId id, const DataFolder::File& file) {
  // A loan has a count of its own, apart from that of the open files.
  DataFolder::File loan = lent_[id].lock();
  if (!loan) {
    loan = DataFolder::File(std::make_shared<DataFolder::File>(file), file.get());
    lent_[id] = loan;
  }
  return loan;
}

void Store::cool(const Object& object, std::uint64_t chunk) {
  if (const std::optional<Record> record = find(object); record && !record->is_packed()) {
    files_.cool({.file = record->file, .offset = chunk * kChunkBytes, .length = kChunkBytes});
  }
}

std::vector<Store::Holding> Store::largest(std::size_t count) {
  std::multimap<std::uint64_t, std::string, std::greater<>> groups;
  usage_.for_each([&](const std::string& group, std::uint64_t bytes) {
    groups.emplace(bytes, group);
    if (groups.size() > count) {
      groups.erase(std::prev(groups.end()));
    }
  });
  std::vector<Holding> holdings;
  holdings.reserve(groups.size());
  for (const auto& [bytes, group] : groups) {
    holdings.push_back({.name = name_of_group(group), .bytes = bytes});
  }
  return holdings;
}

Store::Totals Store::totals() {
  const MutexLock lock(mutex_);
  return {.capacity = space_.capacity(), .used = space_.used(), .pinned = index_.pinned_bytes()};
}

}  // namespace feedline
