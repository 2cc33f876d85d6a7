#include "cluster/membership/replicated_names.h"

#include <ranges>

#include "base/log.h"
#include "base/packing.h"
#include "crypto/hash.h"
#include "os/fd.h"

namespace feedline::cluster {
namespace {

constexpr std::string_view kNamesCipherContext = "registry";

std::uint64_t digest_of(const std::map<std::string, NameRecord>& records) {
  std::uint64_t digest = 0;
  for (const auto& [name, record] : records) {
    digest = hash64(pack(record.time.time_since_epoch().count()) + name + record.definition, digest);
  }
  return digest;
}

}  // namespace

/// If the file is missing, or encrypted with another token, the records come back from the peers.
ReplicatedNames::ReplicatedNames(std::string file, const Cipher& cipher, Apply apply, Scrub scrub)
    : file_(std::move(file)), cipher_(cipher), apply_(std::move(apply)), scrub_(std::move(scrub)) {
  const std::string saved = read_file(file_, kMaxMessageBytes).value_or("");
  const NameRecords records = decrypt_as<NameRecords>(cipher_, kNamesCipherContext, saved).value_or({});
  bool has_changed = cipher_.has_other_secret() && !records.all.empty();
  for (const NameRecord& record : records.all) {
    const NameRecord& loaded = records_[record.name] = scrubbed(record);
    has_changed |= loaded.definition != record.definition;
  }
  digest_ = digest_of(records_);
  if (const Result<> written = has_changed ? save() : Result<>(); !written) {
    log::warning("cannot rewrite {}: {}", file_, written.error().message);
  }
}

Result<> ReplicatedNames::set(const std::string& name, std::string definition) {
  const MutexLock lock(mutex_);
  const auto old = records_.find(name);
  const WallTime after = old == records_.end() ? WallTime() : old->second.time + 1ns;
  NameRecord record{
      .name = name, .time = std::max(WallClock::now(), after), .definition = std::move(definition)};
  FL_TRY(apply_(record));
  records_[name] = std::move(record);
  return save();
}

void ReplicatedNames::merge(const std::vector<NameRecord>& others) {
  const MutexLock lock(mutex_);
  for (const NameRecord& received : others) {
    const NameRecord other = scrubbed(received);
    const auto ours = records_.find(other.name);
    if (ours != records_.end() &&
        std::tie(ours->second.time, ours->second.definition) >= std::tie(other.time, other.definition)) {
      continue;
    }
    const Result<> applied = apply_(other).and_then([&] FL_REQUIRES(mutex_) {
      records_[other.name] = other;
      return save();
    });
    if (!applied) {
      log::warning("cannot take {} from the cluster: {}", printable(other.name), applied.error().message);
    }
  }
}

std::vector<NameRecord> ReplicatedNames::all() {
  const MutexLock lock(mutex_);
  return records_ | std::views::values | std::ranges::to<std::vector>();
}

NameRecord ReplicatedNames::scrubbed(NameRecord record) const {
  if (scrub_) {
    record.definition = scrub_(record);
  }
  return record;
}

Result<> ReplicatedNames::save() {
  digest_ = digest_of(records_);
  const NameRecords records{records_ | std::views::values | std::ranges::to<std::vector>()};
  return replace_file(file_, encrypt_message(cipher_, kNamesCipherContext, records));
}

}  // namespace feedline::cluster
