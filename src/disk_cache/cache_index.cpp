#include "disk_cache/cache_index.h"

#include <utility>

#include "base/packing.h"
#include "disk_cache/cache_index_rows.h"

namespace feedline {
namespace {

/// `difference` may be a negative number in two's complement. A sum that is too small because rows were lost
/// stops at 0.
std::uint64_t saturating_add(std::uint64_t sum, std::uint64_t difference) {
  return static_cast<std::uint64_t>(std::max<std::int64_t>(static_cast<std::int64_t>(sum + difference), 0));
}

}  // namespace

CacheIndex::CacheIndex(std::unique_ptr<Database> database, EvictionPolicy& eviction_policy)
    : database_(std::move(database)), eviction_policy_(eviction_policy) {
  database_->for_each({kUnitRow}, [&](const std::string& row, const std::string& value) {
    if (const auto sum = unpack_whole<UnitSum>(value)) {
      eviction_policy_.record_size(row.substr(1), sum->bytes, WallTime(Duration(sum->last_growth_time)));
    }
    return true;
  });
  database_->for_each({kPinRow}, [&](const std::string& row, const std::string& value) {
    const WallTime until(Duration(unpack_whole<std::int64_t>(row.substr(1)).value_or(0)));
    pins_[until] = unpack_whole<std::uint64_t>(value).value_or(0);
    return true;
  });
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

bool CacheIndex::replace(const std::string& key, const std::optional<CacheRecord>& old,
                         const std::optional<CacheRecord>& record, std::span<const NewChunk> chunks) {
  Changes changes;
  changes.emplace_back(kRecordRow + key, record.transform(encode_record));
  update_sums(key, old, record, changes);

  const FileId old_file = old ? old->file : 0;
  const FileId new_file = record ? record->file : 0;
  for (const NewChunk& chunk : chunks) {
    changes.emplace_back(chunk_row(new_file, chunk.number), pack(chunk.checksums));
  }
  if (old && (new_file != old_file || !record || record->position != old->position)) {
    for (const ClusterTag kind : {ClusterTag::copies, ClusterTag::replicas}) {
      changes.emplace_back(std::to_underlying(kind) + key, std::nullopt);
    }
  }
  if (new_file != old_file && new_file != 0) {
    add_to_row(kFileRow + pack(new_file), 1, changes);
  }
  const bool orphaned = new_file != old_file && old_file != 0 && release_file(*old, changes);
  if (orphaned) {
    erase_chunks(old_file, changes);
  }
  database_->apply(std::move(changes));
  return orphaned;
}

/// Returns whether no other record refers to the record's file.
bool CacheIndex::release_file(const CacheRecord& record, Changes& changes) {
  const std::string row = kFileRow + pack(record.file);
  const bool was_counted = database_->get(row).has_value();
  const bool was_last = add_to_row(row, -1, changes) == 0;
  has_suspect_sums_ = has_suspect_sums_ || !was_counted;
  return !record.is_packed() || (was_last && !needs_recount());
}

void CacheIndex::erase_chunks(FileId file, Changes& changes) {
  database_->for_each(kChunkRow + pack(file), [&](const std::string& row, const std::string&) {
    changes.emplace_back(row, std::nullopt);
    return true;
  });
}

void CacheIndex::erase_chunks_of(FileId file) {
  Changes changes;
  erase_chunks(file, changes);
  database_->apply(std::move(changes));
}

void CacheIndex::update_sums(const std::string& key, const std::optional<CacheRecord>& old,
                             const std::optional<CacheRecord>& record, Changes& changes) {
  const std::uint64_t before = old ? old->cached_bytes : 0;
  const std::uint64_t after = record ? record->cached_bytes : 0;
  removals_ += after < before ? 1 : 0;
  add_to_unit(eviction_unit_of(key), after - before, changes);
  add_to_pins(old, false, changes);
  add_to_pins(record, true, changes);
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
  update_sums(key, old, record, changes);
  database_->apply(std::move(changes));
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
  database_->erase(kUnitRow + unit);
  eviction_policy_.record_size(unit, 0, WallClock::now());
}

std::uint64_t CacheIndex::pinned_bytes() const {
  std::uint64_t total = 0;
  for (auto pin = pins_.upper_bound(WallClock::now()); pin != pins_.end(); ++pin) {
    total += pin->second;
  }
  return total;
}

std::uint64_t CacheIndex::add_to_row(const std::string& row, std::uint64_t difference, Changes& changes) {
  const std::uint64_t sum =
      saturating_add(unpack_whole<std::uint64_t>(database_->get(row)).value_or(0), difference);
  changes.emplace_back(row, sum > 0 ? std::optional(pack(sum)) : std::nullopt);
  return sum;
}

void CacheIndex::add_to_unit(std::string_view unit, std::uint64_t difference, Changes& changes) {
  const std::string row = kUnitRow + std::string(unit);
  const WallTime now = WallClock::now();
  UnitSum sum = unpack_whole<UnitSum>(database_->get(row)).value_or(UnitSum{});
  const std::uint64_t before = std::exchange(sum.bytes, saturating_add(sum.bytes, difference));
  if (sum.bytes > before) {
    sum.last_growth_time = now.time_since_epoch().count();
  }
  changes.emplace_back(row, sum.bytes > 0 ? std::optional(pack(sum)) : std::nullopt);
  eviction_policy_.record_size(unit, sum.bytes, now);
}

void CacheIndex::add_to_pins(const std::optional<CacheRecord>& record, bool add, Changes& changes) {
  if (!record || record->pinned_until == WallTime()) {
    return;
  }
  const WallTime until = record->pinned_until;
  const std::uint64_t sum = pins_[until] =
      saturating_add(pins_[until], add ? record->cached_bytes : -record->cached_bytes);
  changes.emplace_back(pin_row(until), sum > 0 ? std::optional(pack(sum)) : std::nullopt);
  if (sum == 0) {
    pins_.erase(until);
  }
}

}  // namespace feedline
