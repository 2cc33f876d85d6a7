// The part of the index that corrects its sums after rows were lost.
#include "base/packing.h"
#include "disk_cache/cache_index.h"
#include "disk_cache/cache_index_rows.h"

namespace feedline {
namespace {

/// One step blocks other changes to the index for a millisecond or two.
constexpr std::size_t kRecordsPerStep = 1024;

/// Adds the changes that turn the rows of one kind into `wanted`.
void correct_rows(Database& database, char kind, std::map<std::string, std::string> wanted,
                  std::vector<Database::RowChange>& changes) {
  database.for_each({kind}, [&](const std::string& row, const std::string& value) {
    const auto found = wanted.find(row);
    if (found == wanted.end()) {
      changes.emplace_back(row, std::nullopt);
    } else if (found->second == value) {
      wanted.erase(found);
    }
    return true;
  });
  changes.insert(changes.end(), wanted.begin(), wanted.end());
}

}  // namespace

void CacheIndex::on_missing_file(FileId file) {
  missing_files_.insert(file);
  has_suspect_sums_ = true;
  recount_.reset();
}

std::optional<std::map<FileId, std::uint64_t>> CacheIndex::recount_step() {
  if (!recount_ || recount_->losses != database_->losses()) {
    recount_ = {.losses = database_->losses()};
  }
  std::size_t records = 0;
  const auto count = [&](const std::string& row, const std::string& value) {
    const std::string key = row.substr(1);
    const std::optional<CacheRecord> stored = decode_record(value);
    const std::optional<CacheRecord> record = stored ? corrected(*stored) : std::nullopt;
    // After a failed read of the database, a correct record may look wrong, so it must not be changed.
    if (recount_->losses != database_->losses()) {
      return false;
    }
    if (record.transform(encode_record) != value) {
      replace(key, stored, record);
    }
    recount_->next_key = key + '\0';
    add_to_recount(key, record, true);
    return ++records < kRecordsPerStep;
  };
  database_->for_each({kRecordRow}, count, kRecordRow + recount_->next_key);
  if (records == kRecordsPerStep || recount_->losses != database_->losses()) {
    return std::nullopt;
  }
  return finish_recount();
}

std::optional<CacheRecord> CacheIndex::corrected(CacheRecord record) {
  if (record.file == 0 || missing_files_.contains(record.file)) {
    return record.pin_only();
  }
  if (!record.is_packed()) {
    const Object object{.size = record.size};
    record.cached_bytes = 0;
    database_->for_each(kChunkRow + pack(record.file), [&](const std::string& row, const std::string&) {
      const std::uint64_t chunk = chunk_of_row(row);
      record.cached_bytes += chunk < object.chunks() ? object.bytes_in(chunk) : 0;
      return true;
    });
  }
  return record;
}

void CacheIndex::add_to_recount(const std::string& key, const std::optional<CacheRecord>& record, bool add) {
  if (!recount_ || key >= recount_->next_key || !record) {
    return;
  }
  const auto add_to_sum = [&](auto& sums, const auto& name, std::uint64_t amount) {
    std::uint64_t& sum = sums[name];
    sum = add ? sum + amount : sum - std::min(sum, amount);
    if (sum == 0) {
      sums.erase(name);
    }
  };
  add_to_sum(recount_->records_by_file, record->file, record->file != 0 ? 1 : 0);
  add_to_sum(recount_->bytes_by_unit, std::string(eviction_unit_of(key)), record->cached_bytes);
  add_to_sum(recount_->pins, record->pinned_until,
             record->pinned_until != WallTime() ? record->cached_bytes : 0);
}

std::map<FileId, std::uint64_t> CacheIndex::correct_file_rows(std::map<FileId, std::uint64_t> records_by_file,
                                                              Changes& changes) {
  std::map<FileId, std::uint64_t> unreferenced;
  totals_.file_bytes = 0;
  database_->for_each({kFileRow}, [&](const std::string& row, const std::string& value) {
    FileUsage usage = decode_file_usage(value);
    const auto counted = records_by_file.extract(file_of_row(row));
    if (!counted) {
      unreferenced[file_of_row(row)] = usage.disk_bytes;
      erase_file_rows(file_of_row(row), changes);
      return true;
    }
    if (std::exchange(usage.records, counted.mapped()) != counted.mapped()) {
      changes.emplace_back(row, pack(usage));
    }
    totals_.file_bytes += usage.disk_bytes;
    return true;
  });
  for (const auto& [file, records] : records_by_file) {
    changes.emplace_back(file_row(file), pack(FileUsage{.records = records}));
  }
  return unreferenced;
}

std::map<FileId, std::uint64_t> CacheIndex::finish_recount() {
  Recount recount = *std::exchange(recount_, std::nullopt);
  Changes changes;
  std::map<FileId, std::uint64_t> unreferenced =
      correct_file_rows(std::move(recount.records_by_file), changes);

  std::map<std::string, std::string> rows;
  for (const auto& [until, bytes] : recount.pins) {
    rows[pin_row(until)] = pack(bytes);
  }
  correct_rows(*database_, kPinRow, std::exchange(rows, {}), changes);
  pins_.assign(recount.pins);

  for (std::string& unit : eviction_policy_.units_in(shard_)) {
    recount.bytes_by_unit.try_emplace(std::move(unit));
  }
  totals_.cached_bytes = 0;
  for (const auto& [unit, bytes] : recount.bytes_by_unit) {
    UnitSum sum = unpack_whole<UnitSum>(database_->get(kUnitRow + unit)).value_or(UnitSum{});
    sum.bytes = bytes;
    if (bytes > 0) {
      rows[kUnitRow + unit] = pack(sum);
    }
    totals_.cached_bytes += bytes;
    eviction_policy_.record_size(unit, shard_, bytes, WallTime(Duration(sum.last_growth_time)));
  }
  correct_rows(*database_, kUnitRow, std::move(rows), changes);

  apply(std::move(changes));
  database_->acknowledge_losses(recount.losses);
  has_suspect_sums_ = false;
  missing_files_.clear();
  return unreferenced;
}

}  // namespace feedline
