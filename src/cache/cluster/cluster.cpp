#include "cache/cluster/cluster.h"

#include <algorithm>

#include "base/overloaded.h"
#include "base/packing.h"
#include "base/random.h"
#include "cache/cluster/peer_reads.h"

namespace feedline::cluster {
namespace {

constexpr Duration kGreetingInterval = 500ms;
constexpr std::size_t kGreetingsAtOnce = 64;

/// The daemon's first command waits so long for the members, and `status` so long for their figures.
constexpr Duration kStartLimit = 500ms;
constexpr Duration kSurveyLimit = 2s;

/// The mounts get so long to take in one notice.
constexpr Duration kShowLimit = 1s;

struct Birth {
  MemberId id;
  std::int64_t time;
};

Result<Birth> birth_in(const std::string& path) {
  if (const auto kept = unpack_whole<Birth>(read_file(path, kKiB).value_or(""))) {
    return *kept;
  }
  const Birth birth{.id = random_id(), .time = WallClock::now().time_since_epoch().count()};
  return replace_file(path, bytes_of(birth)).transform([&] { return birth; });
}

bool is_on_loopback(std::string_view url) {
  return url.contains("://127.") || url.contains("://localhost") || url.contains("://[::1]");
}

}  // namespace

Result<std::unique_ptr<Cluster>> Cluster::join(Cache& cache, const Options& options, Handlers handlers) {
  FL_TRY(make_private_folder(options.folder));
  const Birth birth = FL_TRY(birth_in(cache.folder() + "/member"));
  Member self{.id = birth.id,
              .url = options.url,
              .capacity = cache.store().totals().capacity,
              .born = WallTime(Duration(birth.time)),
              .flight_url = options.flight_url};
  return std::unique_ptr<Cluster>(new Cluster(cache, std::move(self), options, std::move(handlers)));
}

Cluster::Cluster(Cache& cache, Member self, const Options& options, Handlers handlers)
    : cache_(cache),
      handlers_(std::move(handlers)),
      cipher_(options.token),
      roster_(std::move(self), cipher_, cache.buffers(), options.ca_file),
      registry_(options.folder + "/sources", cipher_, handlers_.apply_source, handlers_.scrub_source),
      accesses_(cache),
      supplier_(cache, accesses_),
      bulletin_(std::bind_front(&Cluster::post, this)) {
  if (options.etcd) {
    coordination_ = std::make_unique<Coordination>(
        Coordination::Parts{.cipher = cipher_,
                            .roster = roster_,
                            .registry = registry_,
                            .bulletin = bulletin_,
                            .on_changed = std::bind_front(&Cluster::show, this)},
        Coordination::Options{.address = *options.etcd,
                              .folder = options.folder,
                              .lease = options.lease,
                              .patience = options.patience});
  }
  for (const std::string& url : options.peers) {
    roster_.seat({.url = url});
  }
  cache_.set_cluster(this);
}

Cluster::~Cluster() {
  stopping_ = true;
  std::ignore = bulletin_.flush(never_cancel);
}

std::unique_ptr<ViewPeers> Cluster::peers_for(const Identity& identity, Source& source) {
  return shares(identity.origin) ? std::make_unique<PeerReads>(roster_, cache_.store(), identity, source)
                                 : nullptr;
}

void Cluster::start() {
  const Cancel too_long = cancel_after(kStartLimit);
  if (coordination_) {
    coordination_->start(too_long);
    const MutexLock lock(mutex_);
    locks().release_if([&](const std::string&, const Hold& hold) { return !mounts_.contains(hold.mount); });
  } else {
    tend(too_long);
  }
  repair_.emplace(roster_, cache_.store());
  tender_.emplace(kGreetingInterval, [this] { tend([this] { return stopping_.load(); }); });
}

/// A folder, or a server on the loopback, may be another one on each machine.
bool Cluster::shares(const std::string& origin) const {
  return !origin.starts_with("file://") && (!is_on_loopback(origin) || is_on_loopback(roster_.self().url));
}

Result<> Cluster::answer(const Message& question, Outlet& outlet) {
  return std::visit(
      Overloaded{
          [&](const Hello&) { return outlet.send(greeting()); },
          [&](const GetChunks& asked) { return supplier_.answer(asked, outlet); },
          [&](const Keep& order) { return supplier_.answer(order, outlet); },
          [&](const GetListing& asked) { return supplier_.answer(asked, outlet); },
          [&](const PutListing& gift) { return supplier_.answer(gift, outlet); },
          [&](const Changed& changed) {
            show(changed);
            return outlet.send(Agreed());
          },
          [&](const Forget& order) { return outlet.send(Agreed{handlers_.forget(order, outlet.cancel())}); },
          [&](const Registrations& theirs) {
            registry_.merge(theirs.all);
            return outlet.send(Registrations{registry_.all()});
          },
          [&](const TableCall& call) {
            std::optional<std::string> bytes = handlers_.answer_table_call(call.bytes, outlet.cancel());
            return bytes ? outlet.send(TableCall{*std::move(bytes)}) : outlet.send(Refusal());
          },
          [&](const auto&) { return outlet.send(Refusal()); }},
      question);
}

std::vector<std::string> Cluster::forget_elsewhere(const Forget& order, std::atomic<std::uint64_t>& evicted,
                                                   const Cancel& cancel) {
  return roster_.for_each([&](Link& link) -> Result<> {
    const Message answer = FL_TRY(link.ask(order, cancel));
    const auto* agreed = std::get_if<Agreed>(&answer);
    evicted += agreed != nullptr ? agreed->bytes : 0;
    return {};
  });
}

std::vector<std::string> Cluster::send_sources(const Cancel& cancel) {
  return roster_.for_each([&](Link& link) { return exchange_sources(link, cancel); });
}

std::vector<Cluster::Report> Cluster::survey() {
  const std::vector<Roster::Seat> seats = roster_.seats();
  std::vector<Report> reports(seats.size());
  const Cancel too_long = cancel_after(kSurveyLimit);
  std::ignore = side_by_side(seats.size(), kGreetingsAtOnce, [&](std::size_t index) {
    const auto& [member, link] = seats[index];
    const Result<Greeting> heard = link->is_up() && !too_long() ? link->greet(too_long) : cancelled();
    reports[index] = {.greeting = heard.value_or(Greeting()), .problem = link->problem()};
    reports[index].greeting.member = member;
    if (member.id == 0 && reports[index].problem.empty()) {
      reports[index].problem = "it has not said who it is yet";
    }
    return Result<>();
  });
  reports.push_back({.greeting = greeting(), .is_self = true});
  std::ranges::sort(reports, {},
                    [](const Report& report) { return std::string_view(report.greeting.member.url); });
  return reports;
}

void Cluster::note_mount(std::int64_t mount) {
  const MutexLock lock(mutex_);
  mounts_.insert(mount);
}

Greeting Cluster::greeting() {
  const Store::Totals totals = cache_.store().totals();
  const Counters& counters = cache_.counters();
  return {.member = roster_.self(),
          .used_bytes = totals.used,
          .pinned_bytes = totals.pinned,
          .hit_bytes = counters.hit_bytes,
          .peer_bytes = counters.peer_bytes,
          .fetched_bytes = counters.fetched_bytes,
          .shared_bytes = counters.shared_bytes,
          .registrations = registry_.digest()};
}

void Cluster::post(std::vector<Changed::Key> keys, const Cancel& cancel) {
  const Changed changed{.writer = roster_.self().id, .keys = std::move(keys)};
  if (!stopping_ && (!coordination_ || !coordination_->post(changed, cancel))) {
    roster_.for_each([&](Link& link) { return link.ask(changed, cancel).transform([](const Message&) {}); });
  }
}

void Cluster::show(const Changed& changed) {
  if (changed.writer == roster_.self().id) {
    return;
  }
  for (const Changed::Key& one : changed.keys) {
    std::string_view folder = one.key;
    do {
      folder = parent_prefix(folder);
      cache_.listings().note_write(one.origin, folder, this);
    } while (one.with_folders && !folder.empty());
  }
  const Cancel too_long = cancel_after(kShowLimit);
  for (const Changed::Key& one : changed.keys) {
    if (one.is_tree) {
      handlers_.forget({.origin = one.origin, .path = one.key}, too_long);
    } else {
      handlers_.show_change(one.origin, one.key, too_long);
    }
  }
}

Result<> Cluster::exchange_sources(Link& link, const Cancel& cancel) {
  const Message answer = FL_TRY(link.ask(Registrations{registry_.all()}, cancel));
  if (const auto* theirs = std::get_if<Registrations>(&answer)) {
    registry_.merge(theirs->all);
  }
  return {};
}

/// In a fixed list, the greeting is also how a member says who it is, and how its sources get around.
void Cluster::greet(const Roster::Seat& seat, const Cancel& cancel) {
  const Result<Greeting> heard = seat.link->greet(cancel);
  if (!heard || coordination_) {
    return;
  }
  Member member = heard->member;
  member.url = seat.member.url;
  if (member.id == roster_.self().id) {
    roster_.unseat([&](const Member& other) { return other.url == member.url; });
    return;
  }
  roster_.seat(member);
  if (heard->registrations != registry_.digest()) {
    std::ignore = exchange_sources(*seat.link, cancel);
  }
}

void Cluster::tend(const Cancel& cancel) {
  std::vector<Roster::Seat> seats = roster_.seats();
  std::ranges::for_each(seats, &Link::tidy, &Roster::Seat::link);
  if (coordination_) {
    coordination_->publish_sources(cancel);
    std::erase_if(seats, [](const Roster::Seat& seat) { return seat.link->is_up() || seat.member.id == 0; });
  }
  std::ignore = side_by_side(seats.size(), kGreetingsAtOnce, [&](std::size_t index) {
    greet(seats[index], cancel);
    return Result<>();
  });
}

}  // namespace feedline::cluster
