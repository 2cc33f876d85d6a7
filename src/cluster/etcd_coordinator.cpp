#include "cluster/etcd_coordinator.h"

#include <ranges>

#include "base/log.h"

namespace feedline::cluster {
namespace {

std::string key_of_member(MemberId id) {
  return format_text("{}{:016x}", kMembersPrefix, id);
}

/// The entry's first line is not encrypted, and has this form in every protocol version, so that any member
/// can report which peers it is incompatible with.
std::string entry_of_member(const Member& member, const Cipher& cipher) {
  return format_text("{} {}\n{}", kProtocol, member.url,
                     encrypt_message(cipher, key_of_member(member.id), member));
}

std::vector<std::string> keys_of_name(const std::string& name, const Cipher& cipher) {
  std::vector<std::string> keys = cipher.accepted_macs("source " + name);
  for (std::string& key : keys) {
    key.insert(0, kNamesPrefix);
  }
  return keys;
}

}  // namespace

EtcdCoordinator::EtcdCoordinator(Options options)
    : options_(std::move(options)),
      etcd_(options_.address),
      lease_(etcd_, {.file = options_.folder + "/lease",
                     .ttl = options_.lease,
                     .key = key_of_member(options_.members.self().id),
                     .value = entry_of_member(options_.members.self(), options_.cipher)}),
      locks_({.etcd = etcd_,
              .lease = lease_,
              .flush_invalidations = std::bind_front(
                  &ChangeNotices::flush, &options_.changes,
                  ChangeNotices::Post(std::bind_front(&EtcdCoordinator::put_invalidation, this))),
              .cipher = options_.cipher,
              .self = options_.members.self().id,
              .file = options_.folder + "/locks",
              .retry_timeout = options_.retry_timeout}) {}

void EtcdCoordinator::start(const Cancel& cancel) {
  const auto on_invalidation = [this](const std::string& encrypted) {
    if (const auto invalidation = decrypt_as<Invalidation>(options_.cipher, kInvalidationKey, encrypted)) {
      options_.on_invalidation(*invalidation);
    }
  };
  watcher_.emplace(etcd_, lease_,
                   EtcdWatcher::Options{.file = options_.folder + "/revision",
                                        .on_updates = std::bind_front(&EtcdCoordinator::apply_updates, this),
                                        .on_invalidation = on_invalidation,
                                        .on_missed = options_.on_missed});
  started_.set_value(true);
  watcher_->await_first_load(cancel);
}

Result<> EtcdCoordinator::put_invalidation(const Invalidation& invalidation, const Cancel& cancel) {
  return etcd_.put(std::string(kInvalidationKey),
                   encrypt_message(options_.cipher, kInvalidationKey, invalidation), 0, cancel);
}

Result<> EtcdCoordinator::catch_up(const Cancel& cancel) {
  return started_.wait(cancel) ? watcher_->catch_up(cancel) : cancelled();
}

void EtcdCoordinator::put_missing_names(const Cancel& cancel) {
  for (const NameRecord& record : options_.replicated_names.all()) {
    if (const MutexLock lock(mutex_); !has_loaded_ || names_in_etcd_[record.name] >= record.time) {
      continue;
    }
    const std::vector<std::string> keys = keys_of_name(record.name, options_.cipher);
    const std::string value = encrypt_message(options_.cipher, keys.front(), NameRecords{{record}});
    // A token that is being replaced may have leaked, so nothing stays encrypted with it.
    if ((keys.size() > 1 && !etcd_.erase(keys.back(), cancel)) ||
        !etcd_.put(keys.front(), value, 0, cancel)) {
      return;
    }
  }
}

void EtcdCoordinator::apply_updates(const std::vector<KeyValue>& pairs, bool is_snapshot) {
  if (is_snapshot) {
    const auto keys = pairs | std::views::transform(&KeyValue::key) | std::ranges::to<std::set>();
    for (const auto& [key, url] : auto(urls_)) {
      if (!keys.contains(key)) {
        apply_member({.key = key});
      }
    }
    const MutexLock lock(mutex_);
    names_in_etcd_.clear();
    has_loaded_ = false;
  }
  // Apply them in the order of their revisions, since a departed member's entry may have the same URL as a
  // later member's.
  std::vector<KeyValue> in_order = pairs;
  std::ranges::stable_sort(in_order, {}, &KeyValue::revision);
  for (const KeyValue& pair : in_order) {
    if (pair.key.starts_with(kMembersPrefix)) {
      apply_member(pair);
    } else if (pair.key.starts_with(kNamesPrefix)) {
      apply_name(pair);
    }
  }
  const MutexLock lock(mutex_);
  has_loaded_ = true;
}

void EtcdCoordinator::apply_member(const KeyValue& pair) {
  MemberList& members = options_.members;
  if (!pair.value) {
    const std::string url = urls_[pair.key];
    urls_.erase(pair.key);
    members.remove_if([&](const Member& member) {
      return member.url == url && (member.id == 0 || key_of_member(member.id) == pair.key);
    });
    return;
  }
  const std::string_view entry = *pair.value;
  const std::string_view line = entry.substr(0, entry.find('\n'));
  const std::string_view protocol = line.substr(0, line.find(' '));
  const std::string url(trim(line.substr(protocol.size())));
  if (url == members.self().url) {
    return;
  }
  if (pair.key == key_of_member(members.self().id)) {
    log::warning(
        "the member at {} has or had this one's ID. If its cache folder is a copy of this one, delete the "
        "file `member` in it",
        printable(url));
    return;
  }
  urls_[pair.key] = url;
  const std::string_view encrypted = entry.substr(std::min(line.size() + 1, entry.size()));
  if (protocol != std::to_string(kProtocol)) {
    members.add(
        {.url = url},
        format_text("it speaks protocol {}, and this member {}. They share no data until both are upgraded",
                    parse_number<unsigned>(protocol).value_or(0), kProtocol));
  } else if (const auto member = decrypt_as<Member>(options_.cipher, pair.key, encrypted)) {
    members.add(*member);
  } else {
    members.add({.url = url}, "it has another FEEDLINE_TOKEN");
  }
}

void EtcdCoordinator::apply_name(const KeyValue& pair) {
  if (const auto list = decrypt_as<NameRecords>(options_.cipher, pair.key, pair.value.value_or(""))) {
    options_.replicated_names.merge(list->all);
    const MutexLock lock(mutex_);
    for (const NameRecord& record : list->all) {
      if (pair.key != keys_of_name(record.name, options_.cipher).front()) {
        continue;
      }
      // A value with secrets that must not be shared counts as missing, so that it is overwritten.
      const bool is_clean = options_.replicated_names.scrubbed(record).definition == record.definition;
      names_in_etcd_[record.name] = is_clean ? record.time : WallTime::min();
    }
  }
}

}  // namespace feedline::cluster
