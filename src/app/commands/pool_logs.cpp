#include "app/commands/pool_logs.h"

#include <poll.h>

#include <set>

#include "crypto/digest.h"
#include "kubernetes/pools/pool_job.h"
#include "os/unix_socket.h"

namespace feedline::kubernetes {
namespace {

constexpr Duration kJobPoll = 300ms;

class LogPrinter {
 public:
  LogPrinter(const Kubectl& kubectl, const Json& job)
      : kubectl_(kubectl), name_(name_of(job)), has_prefixes_(slots_needed(job) > 1) {}

  Result<> print(const Json& job) {
    const std::vector<Json> pods = FL_TRY(list("pods"));
    FL_TRY(print_saved(pods));
    if (printed_.empty() && pods.empty()) {
      return fail(ErrorKind::failed, "the job {} is {}{}", name_, name_of(state_of(job)),
                  has_ended(job) ? ", and its Pods are gone" : ". --follow waits for it");
    }
    return print_live(pods, false);
  }

  Result<> follow() {
    for (Duration pause = 0s; sleep_for(pause, interrupted_); pause = kJobPoll) {
      const Json job = FL_TRY(kubectl_.get({"job", name_}));
      if (state_of(job) == JobState::refused) {
        return fail(ErrorKind::failed, "the job {} can't run: {}", name_, problem_of(job));
      }
      const std::vector<Json> pods = FL_TRY(list("pods"));
      // The Pods are followed together, so this waits until each has a log or never will have one.
      if (has_ended(job) || FL_TRY(have_all_started(pods, job))) {
        FL_TRY(print_saved(pods));
        FL_TRY(print_live(pods, true));
      }
      if (has_ended(job)) {
        return problem_of(job).empty()
                   ? Result<>()
                   : fail(ErrorKind::failed, "the job {} has failed. {}", name_, problem_of(job));
      }
    }
    return cancelled();
  }

 private:
  Result<std::vector<Json>> list(const char* kind) const {
    const Json found = FL_TRY(kubectl_.get({kind, format_text("--selector={}={}", kJobNameLabel, name_)}));
    std::vector<Json> all = at(found, "items");
    std::ranges::stable_sort(all, {},
                             [](const Json& one) { return text_at(one, "metadata", "creationTimestamp"); });
    return all;
  }

  static bool has_log(const Json& pod) { return text_at(pod, "status", "phase") != "Pending"; }

  [[nodiscard]] Result<bool> have_all_started(const std::vector<Json>& pods, const Json& job) const {
    for (const Json& pod : pods) {
      for (const Json& container : at(pod, "status", "containerStatuses")) {
        if (const std::string reason = text_at(container, "state", "waiting", "reason");
            reason == "ImagePullBackOff" || reason == "InvalidImageName") {
          return fail(ErrorKind::failed,
                      "the job {0} can't start: {1}. `kubectl delete job {0}` frees its slots", name_,
                      text_at(container, "state", "waiting", "message"));
        }
      }
    }
    return pods.size() >= slots_needed(job) && std::ranges::all_of(pods, has_log);
  }

  /// Prints the saved logs, except those of `live` Pods.
  Result<> print_saved(const std::vector<Json>& live) {
    for (const Json& saved : FL_TRY(list("configmaps"))) {
      const std::string pod = name_of(saved);
      if (std::ranges::contains(live, pod, [](const Json& one) { return name_of(one); }) ||
          !printed_.insert(pod).second) {
        continue;
      }
      const std::string text = from_base64(text_at(saved, "binaryData", kSavedLogKey));
      for (const std::string_view line :
           split(std::string_view(text).substr(0, text.size() - (text.ends_with('\n') ? 1 : 0)), '\n')) {
        fmt::println("{}{}", has_prefixes_ ? format_text("[pod/{}/main] ", pod) : "", line);
      }
    }
    return {};
  }

  Result<> print_live(const std::vector<Json>& pods, bool follow) {
    std::vector<std::string> names;
    for (const Json& pod : pods) {
      if (has_log(pod) && printed_.insert(name_of(pod)).second) {
        names.push_back(name_of(pod));
      }
    }
    std::vector<std::vector<std::string>> commands;
    commands.reserve(names.size());
    for (const std::string& name : names) {
      commands.push_back(
          {"logs", name, format_text("--follow={}", follow), format_text("--prefix={}", has_prefixes_)});
    }
    const std::vector<Result<>> outcomes =
        kubectl_.show(commands, follow ? commands.size() : 1, interrupted_);
    // A Pod may have gone since, or its node.
    for (std::size_t index = 0; index < names.size(); ++index) {
      FL_TRY(failed_as(outcomes[index], ErrorKind::cancelled) ? outcomes[index] : Result<>());
      if (!outcomes[index]) {
        printed_.erase(names[index]);
        FL_TRY(print_saved({}));
        FL_TRY(printed_.insert(names[index]).second && !follow ? outcomes[index] : Result<>());
      }
    }
    return {};
  }

  // kubectl runs in a session of its own, which Ctrl-C doesn't reach, so the signal has to cancel it.
  const Fd signals_ = catch_stop_signals();
  const Cancel interrupted_ = [this] { return poll_one(signals_, POLLIN, 0s) != 0; };
  const Kubectl& kubectl_;
  const std::string name_;
  const bool has_prefixes_;
  std::set<std::string> printed_;  // The names of Pods.
};

}  // namespace

Result<> print_logs(const Kubectl& kubectl, const Json& job, bool follow) {
  LogPrinter printer(kubectl, job);
  return follow ? printer.follow() : printer.print(job);
}

}  // namespace feedline::kubernetes
