#include "app/kubeflow/pod_group.h"

#include <ranges>

#include "base/log.h"
#include "frontends/flight/flight_server.h"
#include "tables/service/planner.h"

namespace feedline::kubeflow {
namespace {

constexpr const char* kPrepareAction = "prepare";
constexpr Duration kRoundInterval = 250ms;
constexpr Duration kRetryAfter = 5s;
constexpr Duration kWorkerTimeout = 2s;
constexpr std::size_t kMaxConcurrentWorkers = 64;

}  // namespace

PodGroup::PodGroup(table::TableContext& context, Options options)
    : context_(context),
      options_(std::move(options)),
      assigned_share_(options_.holds_all ? 1 : 0),
      is_up_(options_.holders.size(), true),
      thread_([this](const std::stop_token& stop) { run([&] { return stop.stop_requested(); }); }) {}

void PodGroup::run(const Cancel& cancel) {
  for (Duration pause = 0s; sleep_for(pause, cancel);) {
    MutexLock lock(mutex_);
    const std::shared_ptr<table::Table> table = table_;
    const cluster::MemberId missing = assigned_share_ != decoded_share_ ? assigned_share_ : 0;
    lock.unlock();
    Result<> result;
    if (!table) {
      result = plan(cancel);
    } else if (missing != 0) {
      result = decode_share(*table, missing, cancel);
    } else if (options_.is_head && !options_.holds_all) {
      poll_workers(*table);
    }
    if (!result) {
      set_problem(format_text("cannot load {}: {}", options_.request.name, result.error().message));
    }
    pause = result ? kRoundInterval : kRetryAfter;
  }
}

Result<> PodGroup::plan(const Cancel& cancel) {
  table::PlanningResult planned = FL_TRY(table::make_plan(context_, options_.request, cancel));
  for (const std::string& note : planned.notes) {
    log::info("{}", note);
  }
  table::divide_into_pieces(
      planned.plan, std::views::iota(1UL, options_.holders.size() + 1) | std::ranges::to<std::vector>());
  const std::shared_ptr<table::Table> table = FL_TRY(table::Table::open(context_, std::move(planned.plan)));
  table->set_files(planned.files);
  set_problem(options_.is_head ? "the rows are being decoded" : "");
  const MutexLock lock(mutex_);
  table_ = table;
  return {};
}

Result<> PodGroup::decode_share(table::Table& table, cluster::MemberId holder, const Cancel& cancel) {
  const std::vector<std::size_t> pieces = table::pieces_of(table.plan(), holder);
  table.set_pins(pieces, WallTime::max());
  table::Table::DecodeProgress progress;
  FL_TRY(table.decode_and_pin(pieces, WallTime::max(), progress, cancel));
  log::info("holding {} ({})", count_of(progress.rows, "row"), format_size(progress.bytes));
  set_problem("");
  const MutexLock lock(mutex_);
  decoded_share_ = holder;
  return {};
}

/// The head is ready once all workers have been ready together, and stays ready while any worker is.
void PodGroup::poll_workers(const table::Table& table) {
  std::vector<std::string> problems(options_.holders.size());
  std::ignore = parallel_for(problems.size(), kMaxConcurrentWorkers, [&](std::size_t index) {
    const Result<std::string> response =
        flight::do_action(options_.holders[index], kPrepareAction,
                          format_text("{} {}", table.plan().id, index + 1), kWorkerTimeout);
    problems[index] = response ? *response : "it does not answer";
    return Result<>();
  });
  const std::size_t first = std::ranges::find_if_not(problems, &std::string::empty) - problems.begin();
  MutexLock lock(mutex_);
  std::ranges::transform(problems, is_up_.begin(), &std::string::empty);
  were_all_ready_ = were_all_ready_ || first == problems.size();
  const bool is_ready = were_all_ready_ && std::ranges::contains(is_up_, true);
  lock.unlock();
  set_problem(is_ready ? "" : format_text("the worker {}: {}", options_.holders[first], problems[first]));
}

void PodGroup::set_problem(std::string problem) {
  const MutexLock lock(mutex_);
  if (problem != problem_) {
    log::info("{}", problem.empty() ? "ready" : "not ready: " + problem);
    problem_ = std::move(problem);
  }
}

std::string PodGroup::problem() {
  const MutexLock lock(mutex_);
  return problem_;
}

std::string PodGroup::on_action(const std::string& type, const std::string& body) {
  const MutexLock lock(mutex_);
  const std::size_t space = body.find(' ');
  const auto share = parse_number<cluster::MemberId>(body.substr(space + 1)).value_or(0);
  if (options_.is_head || type != kPrepareAction || share == 0 || share > options_.holders.size()) {
    return "it takes no such action";
  }
  if (table_ && table_->plan().id != body.substr(0, space)) {
    return "it has found another version of the table. Let METADATA_LOC name a metadata file";
  }
  assigned_share_ = share;
  return !problem_.empty() || decoded_share_ == share ? problem_ : "its rows are being decoded";
}

Result<std::shared_ptr<table::Table>> PodGroup::find_by_name(const std::string& name,
                                                             const std::string& version, const Cancel&) {
  const MutexLock lock(mutex_);
  if (!table_ || !problem_.empty()) {
    return fail(ErrorKind::unavailable, "not ready: {}", problem_);
  }
  if (!version.empty() && version != table_->plan().version) {
    return fail(ErrorKind::not_found, "the table {} has no version {}", name, printable(version));
  }
  return table_;
}

Result<std::shared_ptr<table::Table>> PodGroup::find_by_id(const std::string& id, const Cancel&) {
  const MutexLock lock(mutex_);
  if (!table_) {
    return fail(ErrorKind::unavailable, "not ready: {}", problem_);
  }
  if (id != table_->plan().id) {
    return fail(ErrorKind::not_found, "the ticket is for another table");
  }
  return table_;
}

std::vector<table::RowLocation> PodGroup::locate(const table::Table& table, table::RowRange rows,
                                                 const Cancel&) {
  const MutexLock lock(mutex_);
  const auto url_for = [&](std::size_t holder) FL_REQUIRES(mutex_) {
    for (std::size_t tried = 0; !is_up_[holder] && tried < is_up_.size(); ++tried) {
      holder = (holder + 1) % is_up_.size();
    }
    return "grpc://" + options_.holders[holder];
  };
  const auto url_of = [&](std::size_t piece)
                          FL_REQUIRES(mutex_) { return url_for(table.plan().pieces[piece].holder - 1); };
  return table::locate_rows(table.plan(), rows, url_of, url_for(0));
}

}  // namespace feedline::kubeflow
