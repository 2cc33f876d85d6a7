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

void CacheIndex::check_files(const std::set<FileId>& present) {
  std::size_t known = 0;
  database_->for_each({kFileRow}, [&](const std::string& row, const std::string&) {
    ++known;
    has_suspect_sums_ =
        has_suspect_sums_ || !present.contains(unpack_whole<FileId>(row.substr(1)).value_or(0));
    return true;
  });
  has_suspect_sums_ = has_suspect_sums_ || known != present.size();
}

std::optional<std::set<FileId>> CacheIndex::recount_step(const std::function<bool(FileId)>& has_file) {
  if (!recount_ || recount_->losses != database_->losses()) {
    recount_ = {.losses = database_->losses()};
  }
  std::size_t records = 0;
  const auto count = [&](const std::string& row, const std::string& value) {
    const std::string key = row.substr(1);
    const std::optional<CacheRecord> stored = decode_record(value);
    const std::optional<CacheRecord> record = stored ? corrected(*stored, has_file) : std::nullopt;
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

std::optional<CacheRecord> CacheIndex::corrected(CacheRecord record,
                                                 const std::function<bool(FileId)>& has_file) {
  if (!has_file(record.file)) {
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

std::set<FileId> CacheIndex::finish_recount() {
  Recount recount = *std::exchange(recount_, std::nullopt);
  Changes changes;

  std::set<FileId> files;
  std::map<std::string, std::string> rows;
  for (const auto& [file, records] : recount.records_by_file) {
    files.insert(file);
    rows[kFileRow + pack(file)] = pack(records);
  }
  correct_rows(*database_, kFileRow, std::exchange(rows, {}), changes);

  for (const auto& [until, bytes] : recount.pins) {
    rows[pin_row(until)] = pack(bytes);
  }
  correct_rows(*database_, kPinRow, std::exchange(rows, {}), changes);
  pins_ = std::move(recount.pins);

  eviction_policy_.for_each(
      [&](const std::string& unit, std::uint64_t) { recount.bytes_by_unit.try_emplace(unit); });
  for (const auto& [unit, bytes] : recount.bytes_by_unit) {
    UnitSum sum = unpack_whole<UnitSum>(database_->get(kUnitRow + unit)).value_or(UnitSum{});
    sum.bytes = bytes;
    if (bytes > 0) {
      rows[kUnitRow + unit] = pack(sum);
    }
    eviction_policy_.record_size(unit, bytes, WallTime(Duration(sum.last_growth_time)));
  }
  correct_rows(*database_, kUnitRow, std::move(rows), changes);

  database_->apply(std::move(changes));
  database_->acknowledge_losses(recount.losses);
  has_suspect_sums_ = false;
  return files;
}

}  // namespace feedline
