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
  const PeerMessage saved =
      decrypt_message(cipher_, kNamesCipherContext, read_file(file_, kMaxMessageBytes).value_or(""))
          .value_or(Ping());
  bool has_changed = false;
  if (const auto* list = std::get_if<NameRecords>(&saved)) {
    for (const NameRecord& record : list->all) {
      const NameRecord& loaded = registrations_[record.name] = scrubbed(record);
      has_changed |= loaded.definition != record.definition;
    }
  }
  digest_ = digest_of(registrations_);
  if (const Result<> written = has_changed ? save() : Result<>(); !written) {
    log::warning("cannot remove unneeded variables from {}: {}", file_, written.error().message);
  }
}

Result<> ReplicatedNames::set(const std::string& name, std::string definition) {
  const MutexLock lock(mutex_);
  const auto old = registrations_.find(name);
  const WallTime after = old == registrations_.end() ? WallTime() : old->second.time + 1ns;
  NameRecord record{
      .name = name, .time = std::max(WallClock::now(), after), .definition = std::move(definition)};
  FL_TRY(apply_(record));
  registrations_[name] = std::move(record);
  return save();
}

void ReplicatedNames::merge(const std::vector<NameRecord>& others) {
  const MutexLock lock(mutex_);
  for (const NameRecord& received : others) {
    const NameRecord other = scrubbed(received);
    const auto ours = registrations_.find(other.name);
    if (ours != registrations_.end() &&
        std::tie(ours->second.time, ours->second.definition) >= std::tie(other.time, other.definition)) {
      continue;
    }
    const Result<> applied = apply_(other).and_then([&] {
      registrations_[other.name] = other;
      return save();
    });
    if (!applied) {
      log::warning("cannot take {} from the cluster: {}", printable(other.name), applied.error().message);
    }
  }
}

std::vector<NameRecord> ReplicatedNames::all() {
  const MutexLock lock(mutex_);
  return registrations_ | std::views::values | std::ranges::to<std::vector>();
}

NameRecord ReplicatedNames::scrubbed(NameRecord record) const {
  if (scrub_) {
    record.definition = scrub_(record);
  }
  return record;
}

Result<> ReplicatedNames::save() {
  digest_ = digest_of(registrations_);
  return replace_file(file_, encrypt_message(cipher_, kNamesCipherContext,
                                             NameRecords{registrations_ | std::views::values |
                                                         std::ranges::to<std::vector>()}));
}

}  // namespace feedline::cluster
