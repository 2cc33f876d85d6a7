#include "cache/cluster/coordination.h"

#include "base/log.h"

namespace feedline::cluster {
namespace {

std::string key_of_member(MemberId id) {
  return format_text("{}{:016x}", kMembersKeys, id);
}

/// Its first line is in the clear, and has this form in every protocol, so that any member can say whom it
/// can't work with.
std::string entry_of_member(const Member& member, const Cipher& cipher) {
  return format_text("{} {}\n{}", kProtocol, member.url,
                     seal_message(cipher, key_of_member(member.id), member));
}

}  // namespace

Coordination::Coordination(Parts parts, const Options& options)
    : parts_(std::move(parts)),
      folder_(options.folder),
      etcd_(options.address),
      presence_(etcd_, {.file = folder_ + "/lease",
                        .term = options.lease,
                        .key = key_of_member(parts_.roster.self().id),
                        .entry = entry_of_member(parts_.roster.self(), parts_.cipher)}),
      locks_({.etcd = etcd_,
              .presence = presence_,
              .bulletin = parts_.bulletin,
              .cipher = parts_.cipher,
              .self = parts_.roster.self().id,
              .file = folder_ + "/locks",
              .patience = options.patience}) {}

void Coordination::start(const Cancel& cancel) {
  const auto on_notice = [this](const std::string& notice) {
    const Message message = open_message(parts_.cipher, kChangesKey, notice).value_or(Hello());
    if (const auto* changed = std::get_if<Changed>(&message)) {
      parts_.on_changed(*changed);
    }
  };
  MutexLock lock(mutex_);
  follower_ =
      std::make_unique<Follower>(etcd_, presence_,
                                 Follower::Options{.file = folder_ + "/revision",
                                                   .on_rows = std::bind_front(&Coordination::take_rows, this),
                                                   .on_notice = on_notice});
  lock.unlock();
  follower_->await_first_look(cancel);
}

Result<> Coordination::post(const Changed& changed, const Cancel& cancel) {
  if (const std::string cause = problem(); !cause.empty()) {
    return fail(ErrorKind::unavailable, "{}", cause);
  }
  return etcd_.put(std::string(kChangesKey), seal_message(parts_.cipher, kChangesKey, changed), 0, cancel);
}

void Coordination::catch_up(const Cancel& cancel) {
  MutexLock lock(mutex_);
  while (!follower_) {
    lock.unlock();
    if (!sleep_for(kCancelPoll, cancel)) {
      return;
    }
    lock.lock();
  }
  lock.unlock();
  std::ignore = follower_->catch_up(cancel);
}

void Coordination::publish_sources(const Cancel& cancel) {
  for (const Registration& registration : parts_.registry.all()) {
    if (const MutexLock lock(mutex_); !has_looked_ || published_[registration.name] >= registration.time) {
      continue;
    }
    const std::string key = std::string(kSourcesKeys) + parts_.cipher.mark("source " + registration.name);
    if (!etcd_.put(key, seal_message(parts_.cipher, key, Registrations{{registration}}), 0, cancel)) {
      return;
    }
  }
}

void Coordination::take_rows(const std::vector<Etcd::Row>& rows, bool are_all) {
  if (are_all) {
    for (const auto& [key, url] : auto(urls_)) {
      if (!std::ranges::contains(rows, key, &Etcd::Row::key)) {
        take_member({.key = key});
      }
    }
    const MutexLock lock(mutex_);
    published_.clear();
    has_looked_ = false;
  }
  // The entry of a member that has gone may name the address of a later one.
  std::vector<Etcd::Row> in_order = rows;
  std::ranges::stable_sort(in_order, {}, &Etcd::Row::revision);
  for (const Etcd::Row& row : in_order) {
    if (row.key.starts_with(kMembersKeys)) {
      take_member(row);
    } else if (row.key.starts_with(kSourcesKeys)) {
      take_source(row);
    }
  }
  const MutexLock lock(mutex_);
  has_looked_ = true;
}

void Coordination::take_member(const Etcd::Row& row) {
  Roster& roster = parts_.roster;
  if (!row.value) {
    const std::string url = urls_[row.key];
    urls_.erase(row.key);
    roster.unseat([&](const Member& member) {
      return member.url == url && (member.id == 0 || key_of_member(member.id) == row.key);
    });
    return;
  }
  const std::string_view entry = *row.value;
  const std::string_view line = entry.substr(0, entry.find('\n'));
  const std::string_view protocol = line.substr(0, line.find(' '));
  const std::string url(trim(line.substr(protocol.size())));
  if (url == roster.self().url) {
    return;
  }
  if (row.key == key_of_member(roster.self().id)) {
    log::warning(
        "the member at {} has or had this one's ID. If its cache folder is a copy of this one, delete the "
        "file `member` in it",
        printable(url));
    return;
  }
  urls_[row.key] = url;
  const Message message =
      open_message(parts_.cipher, row.key, entry.substr(std::min(line.size() + 1, entry.size())))
          .value_or(Hello());
  if (protocol != std::to_string(kProtocol)) {
    roster.seat({.url = url}, format_text("it speaks protocol {}, and this member {}",
                                          parse_number<unsigned>(protocol).value_or(0), kProtocol));
  } else if (const auto* member = std::get_if<Member>(&message)) {
    roster.seat(*member);
  } else {
    roster.seat({.url = url}, "it has another FEEDLINE_TOKEN");
  }
}

void Coordination::take_source(const Etcd::Row& row) {
  const Message message = open_message(parts_.cipher, row.key, row.value.value_or("")).value_or(Hello());
  if (const auto* list = std::get_if<Registrations>(&message)) {
    parts_.registry.merge(list->all);
    const MutexLock lock(mutex_);
    for (const Registration& registration : list->all) {
      // A value with secrets that must not be shared counts as unpublished, so that it is overwritten.
      const bool is_clean = parts_.registry.scrubbed(registration).definition == registration.definition;
      published_[registration.name] = is_clean ? registration.time : WallTime::min();
    }
  }
}

}  // namespace feedline::cluster
