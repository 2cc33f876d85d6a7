#include "cache/cluster/registry.h"

#include <ranges>

#include "base/fd.h"
#include "base/hash.h"
#include "base/log.h"
#include "base/packing.h"

namespace feedline::cluster {
namespace {

constexpr std::string_view kRegistryContext = "registry";

std::uint64_t digest_of(const std::map<std::string, Registration>& registrations) {
  std::uint64_t digest = 0;
  for (const auto& [name, registration] : registrations) {
    digest =
        hash64(pack(registration.time.time_since_epoch().count()) + name + registration.definition, digest);
  }
  return digest;
}

}  // namespace

/// If the file is missing, or sealed with another token, the other members have what it held.
Registry::Registry(std::string file, const Cipher& cipher, Apply apply, Scrub scrub)
    : file_(std::move(file)), cipher_(cipher), apply_(std::move(apply)), scrub_(std::move(scrub)) {
  const Message saved =
      open_message(cipher_, kRegistryContext, read_file(file_, kMaxMessageBytes).value_or(""))
          .value_or(Hello());
  bool has_changed = false;
  if (const auto* list = std::get_if<Registrations>(&saved)) {
    for (const Registration& registration : list->all) {
      const Registration& kept = registrations_[registration.name] = scrubbed(registration);
      has_changed |= kept.definition != registration.definition;
    }
  }
  digest_ = digest_of(registrations_);
  if (const Result<> written = has_changed ? save() : Result<>(); !written) {
    log::warning("cannot remove unneeded variables from {}: {}", file_, written.error().message);
  }
}

Result<> Registry::set(const std::string& name, std::string definition) {
  const MutexLock lock(mutex_);
  const auto old = registrations_.find(name);
  const WallTime after = old == registrations_.end() ? WallTime() : old->second.time + 1ns;
  Registration registration{
      .name = name, .time = std::max(WallClock::now(), after), .definition = std::move(definition)};
  FL_TRY(apply_(registration));
  registrations_[name] = std::move(registration);
  return save();
}

void Registry::merge(const std::vector<Registration>& others) {
  const MutexLock lock(mutex_);
  for (const Registration& received : others) {
    const Registration other = scrubbed(received);
    const auto ours = registrations_.find(other.name);
    if (ours != registrations_.end() &&
        std::tie(ours->second.time, ours->second.definition) >= std::tie(other.time, other.definition)) {
      continue;
    }
    const Result<> taken = apply_(other).and_then([&] {
      registrations_[other.name] = other;
      return save();
    });
    if (!taken) {
      log::warning("cannot take {} from the cluster: {}", printable(other.name), taken.error().message);
    }
  }
}

std::vector<Registration> Registry::all() {
  const MutexLock lock(mutex_);
  return registrations_ | std::views::values | std::ranges::to<std::vector>();
}

Registration Registry::scrubbed(Registration registration) const {
  if (scrub_) {
    registration.definition = scrub_(registration);
  }
  return registration;
}

Result<> Registry::save() {
  digest_ = digest_of(registrations_);
  return replace_file(file_, seal_message(cipher_, kRegistryContext,
                                          Registrations{registrations_ | std::views::values |
                                                        std::ranges::to<std::vector>()}));
}

}  // namespace feedline::cluster
