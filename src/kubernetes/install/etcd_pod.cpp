#include "kubernetes/install/etcd_pod.h"

#include <unistd.h>

#include <csignal>
#include <filesystem>

#include "base/dates.h"
#include "base/log.h"
#include "kubernetes/install/etcd_admin.h"
#include "net/acceptor.h"
#include "net/tcp.h"

namespace feedline::kubernetes {
namespace {

constexpr const char* kHoldersMap = "feedline-etcd";
constexpr const char* kEtcdPods = "app.kubernetes.io/component=etcd-member";
constexpr const char* kDataFolder = "/state/data";
constexpr const char* kCertificate = "/state/tls.crt";
constexpr const char* kKey = "/state/tls.key";
constexpr const char* kAuthority = "/etc/feedline/ca.crt";

/// The readiness probe's port, which is open only while this member votes. etcd's own also serves its
/// metrics.
constexpr std::uint16_t kReadyPort = 2381;

constexpr Duration kEtcdRetry = 300ms;
constexpr Duration kEtcdCheckInterval = 2s;
constexpr Duration kPromotionTimeout = 1min;
constexpr Duration kEtcdExitGrace = 5s;

/// A Deployment replaces a deleted Pod within this time, unless it is being deleted itself.
constexpr Duration kReplacementWait = 5s;

std::string address_of(const Json& pod) {
  return text_at(pod, "status", "podIP");
}

/// A Pod on a dead node stays in the API after its grace period.
bool is_gone(const Json& pod) {
  const auto deadline = parse_date(text_at(pod, "metadata", "deletionTimestamp"), DateForm::iso);
  return has_terminated(pod) || (deadline && *deadline < WallClock::now());
}

bool is_pod_of(const EtcdMember& member, const Json& pod) {
  return member.peer_url == EtcdAdmin::url_of(address_of(pod), EtcdAdmin::kPeerPort) &&
         (member.name.empty() || member.name == name_of(pod));
}

class EtcdPod {
 public:
  EtcdPod(ApiClient& api, const Environment& environment)
      : api_(api),
        name_space_(variable(environment, {"FEEDLINE_NAMESPACE"})),
        name_(variable(environment, {"POD_NAME"})),
        address_(variable(environment, {"POD_IP"})) {}

  void run(const Cancel& signalled) {
    for (Duration pause = 0s; sleep_for(pause, signalled);) {
      if (etcd_ && etcd_->poll()) {
        stop();
      }
      const Result<> done = etcd_ ? remove_lost_members() : start(signalled);
      note(done);
      pause = done && etcd_ ? kEtcdCheckInterval : kEtcdRetry;
    }
    leave();
    stop();
  }

 private:
  void note(const Result<>& outcome) {
    const std::string problem = outcome ? "" : outcome.error().message;
    if (std::exchange(last_problem_, problem) != problem && !outcome) {
      log::warning("{}", problem);
    }
  }

  Result<std::vector<Json>> other_pods() {
    std::vector<Json> pods =
        FL_TRY(api_.list({.type = kPods, .labels = kEtcdPods, .name_space = name_space_}));
    std::erase_if(pods, [&](const Json& pod) { return is_gone(pod) || name_of(pod) == name_; });
    return pods;
  }

  Result<> start(const Cancel& cancel) {
    const Json holders = FL_TRY(api_.get(kConfigMaps, name_space_, kHoldersMap));
    std::vector<Json> pods = FL_TRY(other_pods());
    std::erase_if(pods, [&](const Json& pod) { return !at(holders, "data").contains(name_of(pod)); });
    for (const Json& pod : pods) {
      if (const auto members = admin_.members(address_of(pod), EtcdAdmin::Read::with_quorum)) {
        FL_TRY(set_holder(holders, pods, true));
        return join(address_of(pod), *members, cancel);
      }
    }
    // The other members know the data's member by its address.
    const bool has_data =
        std::filesystem::exists(kDataFolder) && text_at(holders, "data", name_.c_str()) == address_;
    if (!has_data) {
      FL_TRY(set_holder(holders, pods, pods.empty()));
      if (!pods.empty()) {
        return fail(ErrorKind::unavailable, "waiting for the members that have data");
      }
      log::info("founding a new etcd");
      drop_data();
    }
    FL_TRY(spawn("new", format_text("{}={}", name_, peer_url_)));
    return open_ready_port();
  }

  /// Lists this Pod in the ConfigMap or not, and drops the Pods that are gone.
  Result<> set_holder(const Json& holders, const std::vector<Json>& living, bool has_data) {
    Json changes{{name_, has_data ? Json(address_) : Json()}};
    if (at(holders, "data", name_.c_str()) == changes[name_] && !living.empty()) {
      return {};
    }
    for (const auto& [name, address] : at(holders, "data").items()) {
      if (name != name_ &&
          !std::ranges::contains(living, name, [](const Json& pod) { return name_of(pod); })) {
        changes[name] = nullptr;
      }
    }
    return api_.patch(kConfigMaps, holders, {{"data", changes}});
  }

  /// A learner has no vote, so one that never starts costs no quorum.
  Result<> join(const std::string& through, const std::vector<EtcdMember>& before, const Cancel& cancel) {
    for (const EtcdMember& member : before) {
      FL_TRY(member.peer_url == peer_url_ || member.name == name_ ? admin_.remove(through, member.id)
                                                                  : Result<>());
    }
    drop_data();
    std::string all;
    std::string id;
    for (const EtcdMember& member : FL_TRY(admin_.add_learner(through, peer_url_))) {
      const bool is_own = member.peer_url == peer_url_;
      id = is_own ? member.id : id;
      all += format_text("{}{}={}", all.empty() ? "" : ",", is_own ? name_ : member.id, member.peer_url);
    }
    FL_TRY(spawn("existing", all));
    const Cancel is_late = cancel_after(kPromotionTimeout);
    // A learner refuses to list the members, so this also sees a promotion whose response was lost.
    while (!admin_.members(kLoopback, EtcdAdmin::Read::with_quorum)) {
      if (!admin_.promote(through, id) &&
          !sleep_for(kEtcdRetry, [&] { return cancel() || is_late() || !etcd_ || etcd_->poll(); })) {
        stop();
        drop_data();
        return fail(ErrorKind::unavailable, "this member was not promoted");
      }
    }
    log::info("joined through {}", through);
    return open_ready_port();
  }

  Result<> remove_lost_members() {
    std::vector<EtcdMember> lost = FL_TRY(admin_.members(kLoopback, EtcdAdmin::Read::local));
    const auto voters = std::ranges::count(lost, false, &EtcdMember::is_learner);
    const std::vector<Json> pods = FL_TRY(other_pods());
    std::erase_if(lost, [&](const EtcdMember& member) {
      return member.peer_url == peer_url_ || std::ranges::any_of(pods, std::bind_front(&is_pod_of, member));
    });
    if (2 * std::ranges::count(lost, false, &EtcdMember::is_learner) >= voters &&
        !admin_.members(kLoopback, EtcdAdmin::Read::with_quorum)) {
      stop();
      drop_data();
      return fail(ErrorKind::failed, "a majority of etcd is gone, so its locks are lost");
    }
    for (const EtcdMember& member : lost) {
      FL_TRY(admin_.remove(kLoopback, member.id));
    }
    return {};
  }

  /// Returns once another member that is to stay has the data, or once none will come.
  void leave() {
    for (Instant deadline = SteadyClock::now() + kReplacementWait;
         etcd_ && !etcd_->poll() && SteadyClock::now() < deadline; std::this_thread::sleep_for(kEtcdRetry)) {
      std::vector<Json> staying = other_pods().value_or(std::vector<Json>());
      std::erase_if(staying, [](const Json& pod) { return is_being_deleted(pod); });
      deadline = staying.empty() ? deadline : SteadyClock::now() + kReplacementWait;
      const auto members =
          admin_.members(kLoopback, EtcdAdmin::Read::local).value_or(std::vector<EtcdMember>());
      const auto own = std::ranges::find(members, peer_url_, &EtcdMember::peer_url);
      const bool has_successor = std::ranges::any_of(members, [&](const EtcdMember& member) {
        return !member.is_learner && std::ranges::any_of(staying, std::bind_front(&is_pod_of, member));
      });
      note(own != members.end() && has_successor ? admin_.remove(kLoopback, own->id) : remove_lost_members());
    }
  }

  Result<> spawn(const char* state, const std::string& members) {
    const std::string any = address_.contains(':') ? "::" : "0.0.0.0";
    std::vector<std::string> words{
        program_folder() + "/etcd",
        "--name=" + name_,
        format_text("--data-dir={}", kDataFolder),
        format_text("--initial-cluster-state={}", state),
        "--initial-cluster=" + members,
        "--initial-cluster-token=" + name_,
        "--listen-client-urls=" + EtcdAdmin::url_of(any, EtcdAdmin::kClientPort),
        "--listen-peer-urls=" + EtcdAdmin::url_of(any, EtcdAdmin::kPeerPort),
        "--advertise-client-urls=" + EtcdAdmin::url_of(address_, EtcdAdmin::kClientPort),
        "--initial-advertise-peer-urls=" + peer_url_,
        "--auto-compaction-retention=5m",
        "--log-level=error"};
    for (const char* side : {"--", "--peer-"}) {
      words.insert(
          words.end(),
          {format_text("{}cert-file={}", side, kCertificate), format_text("{}key-file={}", side, kKey),
           format_text("{}trusted-ca-file={}", side, kAuthority), format_text("{}client-cert-auth", side)});
    }
    etcd_.emplace(
        FL_TRY(ChildProcess::spawn({.arguments = words, .descriptors = {{STDERR_FILENO, STDERR_FILENO}}})));
    return {};
  }

  Result<> open_ready_port() {
    ready_.emplace(FL_TRY(listen_tcp({.host = address_, .port = kReadyPort}, ListenScope::any)).socket,
                   [](const Fd&) {});
    return {};
  }

  void stop() {
    ready_.reset();
    if (etcd_ && !etcd_->poll()) {
      ::kill(etcd_->pid(), SIGTERM);
      etcd_->finish(kEtcdExitGrace);
    }
    etcd_.reset();
  }

  static void drop_data() {
    std::error_code ignored;
    std::filesystem::remove_all(kDataFolder, ignored);
  }

  static constexpr const char* kLoopback = "127.0.0.1";

  ApiClient& api_;
  const std::string name_space_;
  const std::string name_;
  const std::string address_;
  const std::string peer_url_ = EtcdAdmin::url_of(address_, EtcdAdmin::kPeerPort);
  EtcdAdmin admin_{{.ca_file = kAuthority, .certificate_file = kCertificate, .key_file = kKey}};
  std::optional<ChildProcess> etcd_;
  std::optional<Acceptor> ready_;
  std::string last_problem_;
};

}  // namespace

Result<> run_etcd_pod(ApiClient& api, const Environment& environment, const Cancel& signalled) {
  EtcdPod(api, environment).run(signalled);
  return {};
}

}  // namespace feedline::kubernetes
