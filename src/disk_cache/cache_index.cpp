#include "disk_cache/cache_index.h"

#include <utility>

#include "base/packing.h"
#include "disk_cache/cache_index_rows.h"

namespace feedline {
namespace {

/// Loading this many takes about a millisecond.
constexpr std::size_t kUnitsPerLoad = 1024;

/// A small object changes its record, its file, its unit, the totals, and perhaps a pin.
constexpr std::size_t kUsualChanges = 5;

/// `difference` may be a negative number in two's complement. A sum that is too small because rows were lost
/// stops at 0.
std::uint64_t saturating_add(std::uint64_t sum, std::uint64_t difference) {
  return static_cast<std::uint64_t>(std::max<std::int64_t>(static_cast<std::int64_t>(sum + difference), 0));
}

}  // namespace

CacheIndex::CacheIndex(std::unique_ptr<Database> database, EvictionPolicy& eviction_policy, ShardId shard)
    : database_(std::move(database)), eviction_policy_(eviction_policy), shard_(shard) {
  if (const auto totals = unpack_whole<Totals>(database_->get({kTotalsRow}))) {
    totals_ = *totals;
  } else {  // Format 1 had no totals.
    database_->for_each({kUnitRow}, [&](const std::string&, const std::string& value) {
      totals_.cached_bytes += unpack_whole<UnitSum>(value).value_or(UnitSum{}).bytes;
      return true;
    });
  }
  data_bytes_ = std::max(totals_.file_bytes, totals_.cached_bytes);
  database_->for_each({kPinRow}, [&](const std::string& row, const std::string& value) {
    const WallTime until(Duration(unpack_whole<std::int64_t>(row.substr(1)).value_or(0)));
    pins_.set(until, unpack_whole<std::uint64_t>(value).value_or(0));
    return true;
  });
}

void CacheIndex::load_units() {
  std::size_t units = 0;
  const auto load = [&](const std::string& row, const std::string& value) {
    if (const auto sum = unpack_whole<UnitSum>(value)) {
      eviction_policy_.record_size(row.substr(1), shard_, sum->bytes,
                                   WallTime(Duration(sum->last_growth_time)));
    }
    next_unit_row_ = row + '\0';
    return ++units < kUnitsPerLoad;
  };
  database_->for_each({kUnitRow}, load, next_unit_row_);
  has_loaded_units_ = units < kUnitsPerLoad;
}

std::optional<CacheRecord> CacheIndex::find(const std::string& key) {
  return database_->get(kRecordRow + key).and_then(decode_record);
}

std::optional<Checksums> CacheIndex::find_chunk(FileId file, std::uint64_t chunk) {
  return database_->get(chunk_row(file, chunk)).and_then([](std::string_view bytes) {
    return unpack<std::uint64_t>(bytes, bytes.size() / sizeof(std::uint64_t));
  });
}

void CacheIndex::for_each(const std::string& prefix, const Visitor& visit) {
  database_->for_each(kRecordRow + prefix, [&](const std::string& row, const std::string& value) {
    const std::optional<CacheRecord> record = decode_record(value);
    return !record || visit(row.substr(1), *record);
  });
}

bool CacheIndex::has_records(const std::string& prefix) {
  bool has_record = false;
  for_each(prefix, [&](const std::string&, const CacheRecord&) {
    has_record = true;
    return false;
  });
  return has_record;
}

std::optional<FileUsage> CacheIndex::find_file(FileId file) {
  return database_->get(file_row(file)).transform(decode_file_usage);
}

std::vector<FileId> CacheIndex::find_files_in(Subfolder subfolder) {
  std::vector<FileId> files;
  database_->for_each(kFileRow + pack(subfolder), [&](const std::string& row, const std::string&) {
    files.push_back(file_of_row(row));
    return true;
  });
  return files;
}

std::vector<Subfolder> CacheIndex::find_subfolders() {
  std::vector<Subfolder> subfolders;
  for (bool has_more = true; has_more;) {
    has_more = false;
    const auto add_first = [&](const std::string& row, const std::string&) {
      subfolders.push_back(static_cast<Subfolder>(file_of_row(row)));
      has_more = subfolders.back() < std::numeric_limits<Subfolder>::max();
      return false;
    };
    const auto next = static_cast<Subfolder>(subfolders.empty() ? 0 : subfolders.back() + 1);
    database_->for_each({kFileRow}, add_first, kFileRow + pack(next));
  }
  return subfolders;
}

std::optional<std::uint64_t> CacheIndex::replace(const std::string& key,
                                                 const std::optional<CacheRecord>& old,
                                                 const std::optional<CacheRecord>& record,
                                                 const Written& written) {
  Changes changes;
  changes.reserve(kUsualChanges + written.chunks.size());
  changes.emplace_back(kRecordRow + key, record.transform(encode_record));
  update_sums(key, old, record, changes);

  const FileId old_file = old ? old->file : 0;
  const FileId new_file = record ? record->file : 0;
  for (const NewChunk& chunk : written.chunks) {
    changes.emplace_back(chunk_row(new_file, chunk.number), pack(chunk.checksums));
  }
  if (old && (new_file != old_file || !record || record->position != old->position)) {
    for (const ClusterTag kind : {ClusterTag::copies, ClusterTag::replicas}) {
      changes.emplace_back(std::to_underlying(kind) + key, std::nullopt);
    }
  }
  if (record && new_file != 0 && (new_file != old_file || written.disk_bytes > 0)) {
    add_to_file(*record, new_file != old_file, written.disk_bytes, changes);
  }
  const std::optional<std::uint64_t> released =
      old && old_file != 0 && new_file != old_file ? release_file(*old, changes) : std::nullopt;
  apply(std::move(changes));
  return released;
}

void CacheIndex::apply(Changes changes) {
  changes.emplace_back(std::string{kTotalsRow}, pack(totals_));
  database_->apply(std::move(changes));
  // The files take at least the cached bytes. That sum counts until the files of format 1 have been measured.
  data_bytes_ = std::max(totals_.file_bytes, totals_.cached_bytes);
}

void CacheIndex::add_to_file(const CacheRecord& record, bool is_new_record, std::uint64_t disk_bytes,
                             Changes& changes) {
  // A large object has a new file of its own, so there is no row to look for.
  const bool is_new_file = is_new_record && !record.is_packed();
  FileUsage usage = is_new_file ? FileUsage() : find_file(record.file).value_or(FileUsage());
  usage.records += is_new_record ? 1 : 0;
  if (!record.is_packed()) {  // A chunk that is written again takes no more space.
    const std::uint64_t most = in_whole_disk_blocks(record.size);
    disk_bytes = std::min(disk_bytes, most - std::min(most, usage.disk_bytes));
  }
  usage.disk_bytes += disk_bytes;
  totals_.file_bytes += disk_bytes;
  changes.emplace_back(file_row(record.file), pack(usage));
}

/// Returns the file's disk space if no other record refers to the file.
std::optional<std::uint64_t> CacheIndex::release_file(const CacheRecord& record, Changes& changes) {
  FileUsage usage = find_file(record.file).value_or(FileUsage());
  if (usage.records == 0) {
    has_suspect_sums_ = true;
  }
  usage.records = saturating_add(usage.records, -1);
  if (record.is_packed() && (usage.records > 0 || needs_recount())) {
    changes.emplace_back(file_row(record.file), pack(usage));
    return std::nullopt;
  }
  totals_.file_bytes = saturating_add(totals_.file_bytes, -usage.disk_bytes);
  erase_file_rows(record.file, changes);
  return usage.disk_bytes;
}

void CacheIndex::erase_file_rows(FileId file, Changes& changes) {
  changes.emplace_back(file_row(file), std::nullopt);
  changes.emplace_back(kVerifiedRow + pack(file), std::nullopt);
  database_->for_each(kChunkRow + pack(file), [&](const std::string& row, const std::string&) {
    changes.emplace_back(row, std::nullopt);
    return true;
  });
}

void CacheIndex::set_disk_bytes(FileId file, std::uint64_t bytes) {
  FileUsage usage = find_file(file).value_or(FileUsage());
  if (usage.records == 0) {
    has_suspect_sums_ = true;
  }
  totals_.file_bytes = saturating_add(totals_.file_bytes, bytes - std::exchange(usage.disk_bytes, bytes));
  apply({{file_row(file), pack(usage)}});
}

std::string CacheIndex::find_verified(FileId file) {
  return database_->get(kVerifiedRow + pack(file)).value_or("");
}

void CacheIndex::set_verified(FileId file, std::string state) {
  database_->put(kVerifiedRow + pack(file), std::move(state));
}

void CacheIndex::update_sums(const std::string& key, const std::optional<CacheRecord>& old,
                             const std::optional<CacheRecord>& record, Changes& changes) {
  const std::uint64_t before = old ? old->cached_bytes : 0;
  const std::uint64_t after = record ? record->cached_bytes : 0;
  removals_ += after < before ? 1 : 0;
  if (after != before) {
    add_to_unit(eviction_unit_of(key), after - before, changes);
  }
  const WallTime old_pin = old ? old->pinned_until : WallTime();
  const WallTime new_pin = record ? record->pinned_until : WallTime();
  add_to_pins(new_pin, new_pin == old_pin ? after - before : after, changes);
  add_to_pins(old_pin, new_pin == old_pin ? 0 : -before, changes);
  add_to_recount(key, old, false);
  add_to_recount(key, record, true);
}

CacheRecord CacheIndex::drop_chunks(const std::string& key, const CacheRecord& old,
                                    std::span<const std::uint64_t> chunks) {
  CacheRecord record = old;
  Changes changes;
  for (const std::uint64_t chunk : chunks) {
    record.cached_bytes -= std::min(record.cached_bytes, Object{.size = old.size}.bytes_in(chunk));
    changes.emplace_back(chunk_row(old.file, chunk), std::nullopt);
  }
  changes.emplace_back(kRecordRow + key, encode_record(record));
  changes.emplace_back(kVerifiedRow + pack(old.file), std::nullopt);
  update_sums(key, old, record, changes);
  apply(std::move(changes));
  return record;
}

std::string CacheIndex::find_tag(ClusterTag kind, const std::string& key) {
  return database_->get(std::to_underlying(kind) + key).value_or("");
}

void CacheIndex::set_tag(ClusterTag kind, const std::string& key, std::string text) {
  database_->apply(
      {{std::to_underlying(kind) + key, text.empty() ? std::nullopt : std::optional(std::move(text))}});
}

void CacheIndex::for_each_tag(ClusterTag kind, const std::string& prefix, const Database::Visitor& visit) {
  database_->for_each(
      std::to_underlying(kind) + prefix,
      [&](const std::string& row, const std::string& text) { return visit(row.substr(1), text); });
}

void CacheIndex::erase_unit(const std::string& unit) {
  const UnitSum sum = unpack_whole<UnitSum>(database_->get(kUnitRow + unit)).value_or(UnitSum{});
  Changes changes;
  add_to_unit(unit, -sum.bytes, changes);
  apply(std::move(changes));
}

void CacheIndex::add_to_unit(std::string_view unit, std::uint64_t difference, Changes& changes) {
  std::string row = std::string{kUnitRow}.append(unit);
  const WallTime now = WallClock::now();
  UnitSum sum = unpack_whole<UnitSum>(database_->get(row)).value_or(UnitSum{});
  const std::uint64_t before = std::exchange(sum.bytes, saturating_add(sum.bytes, difference));
  if (sum.bytes > before) {
    sum.last_growth_time = now.time_since_epoch().count();
  }
  totals_.cached_bytes = saturating_add(totals_.cached_bytes, sum.bytes - before);
  changes.emplace_back(std::move(row), sum.bytes > 0 ? std::optional(pack(sum)) : std::nullopt);
  eviction_policy_.record_size(unit, shard_, sum.bytes, WallTime(Duration(sum.last_growth_time)));
}

void CacheIndex::add_to_pins(WallTime until, std::uint64_t difference, Changes& changes) {
  if (until == WallTime() || difference == 0) {
    return;
  }
  const std::uint64_t sum = saturating_add(pins_.at(until), difference);
  pins_.set(until, sum);
  changes.emplace_back(pin_row(until), sum > 0 ? std::optional(pack(sum)) : std::nullopt);
}

}  // namespace feedline
