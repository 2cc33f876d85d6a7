#include "app/kubeflow/group.h"

#include <ranges>

#include "base/log.h"
#include "formats/table/planner.h"
#include "frontends/flight/server.h"

namespace feedline::kubeflow {
namespace {

constexpr const char* kPrepareAction = "prepare";
constexpr Duration kRoundInterval = 250ms;
constexpr Duration kRetryAfter = 5s;
constexpr Duration kWorkerLimit = 2s;
constexpr std::size_t kWorkersAtOnce = 64;

}  // namespace

Group::Group(table::Workshop& workshop, Options options)
    : workshop_(workshop),
      options_(std::move(options)),
      share_(options_.holds_all ? 1 : 0),
      is_up_(options_.holders.size(), true),
      thread_([this](const std::stop_token& stop) { run([&] { return stop.stop_requested(); }); }) {}

void Group::run(const Cancel& cancel) {
  for (Duration pause = 0s; sleep_for(pause, cancel);) {
    MutexLock lock(mutex_);
    const std::shared_ptr<table::Table> table = table_;
    const cluster::MemberId missing = share_ != built_ ? share_ : 0;
    lock.unlock();
    Result<> outcome;
    if (!table) {
      outcome = plan(cancel);
    } else if (missing != 0) {
      outcome = build_share(*table, missing, cancel);
    } else if (options_.is_head && !options_.holds_all) {
      ask_workers(*table);
    }
    if (!outcome) {
      set_problem(format_text("cannot load {}: {}", options_.request.name, outcome.error().message));
    }
    pause = outcome ? kRoundInterval : kRetryAfter;
  }
}

Result<> Group::plan(const Cancel& cancel) {
  table::Planned planned = FL_TRY(table::make_plan(workshop_, options_.request, cancel));
  for (const std::string& note : planned.notes) {
    log::info("{}", note);
  }
  table::divide(planned.plan,
                std::views::iota(1UL, options_.holders.size() + 1) | std::ranges::to<std::vector>());
  const std::shared_ptr<table::Table> table = FL_TRY(table::Table::open(workshop_, std::move(planned.plan)));
  table->use(planned.files);
  set_problem(options_.is_head ? "the rows are being decoded" : "");
  const MutexLock lock(mutex_);
  table_ = table;
  return {};
}

Result<> Group::build_share(table::Table& table, cluster::MemberId holder, const Cancel& cancel) {
  const std::vector<std::size_t> pieces = table::pieces_of(table.plan(), holder);
  table.set_pins(pieces, WallTime::max());
  table::Table::Tally tally;
  FL_TRY(table.build(pieces, WallTime::max(), tally, cancel));
  log::info("holding {} ({})", count_of(tally.rows, "row"), format_size(tally.bytes));
  set_problem("");
  const MutexLock lock(mutex_);
  built_ = holder;
  return {};
}

/// Once all workers have been ready, any one of them will do.
void Group::ask_workers(const table::Table& table) {
  std::vector<std::string> problems(options_.holders.size());
  std::ignore = side_by_side(problems.size(), kWorkersAtOnce, [&](std::size_t index) {
    const Result<std::string> said =
        flight::do_action(options_.holders[index], kPrepareAction,
                          format_text("{} {}", table.plan().id, index + 1), kWorkerLimit);
    problems[index] = said ? *said : "it does not answer";
    return Result<>();
  });
  const std::size_t first = std::ranges::find_if_not(problems, &std::string::empty) - problems.begin();
  MutexLock lock(mutex_);
  std::ranges::transform(problems, is_up_.begin(), &std::string::empty);
  was_whole_ = was_whole_ || first == problems.size();
  const bool is_ready = was_whole_ && std::ranges::contains(is_up_, true);
  lock.unlock();
  set_problem(is_ready ? "" : format_text("the worker {}: {}", options_.holders[first], problems[first]));
}

void Group::set_problem(std::string problem) {
  const MutexLock lock(mutex_);
  if (problem != problem_) {
    log::info("{}", problem.empty() ? "ready" : "not ready: " + problem);
    problem_ = std::move(problem);
  }
}

std::string Group::problem() {
  const MutexLock lock(mutex_);
  return problem_;
}

std::string Group::on_action(const std::string& type, const std::string& body) {
  const MutexLock lock(mutex_);
  const std::size_t space = body.find(' ');
  const auto share = parse_number<cluster::MemberId>(body.substr(space + 1)).value_or(0);
  if (options_.is_head || type != kPrepareAction || share == 0 || share > options_.holders.size()) {
    return "it takes no such action";
  }
  if (table_ && table_->plan().id != body.substr(0, space)) {
    return "it has found another version of the table. Let METADATA_LOC name a metadata file";
  }
  share_ = share;
  return !problem_.empty() || built_ == share ? problem_ : "its rows are being decoded";
}

Result<std::shared_ptr<table::Table>> Group::named(const std::string& name, const std::string& version,
                                                   const Cancel&) {
  const MutexLock lock(mutex_);
  if (!table_ || !problem_.empty()) {
    return fail(ErrorKind::unavailable, "not ready: {}", problem_);
  }
  if (!version.empty() && version != table_->plan().version) {
    return fail(ErrorKind::not_found, "the table {} has no version {}", name, printable(version));
  }
  return table_;
}

Result<std::shared_ptr<table::Table>> Group::with_id(const std::string& id, const Cancel&) {
  const MutexLock lock(mutex_);
  if (!table_) {
    return fail(ErrorKind::unavailable, "not ready: {}", problem_);
  }
  if (id != table_->plan().id) {
    return fail(ErrorKind::not_found, "the ticket is for another table");
  }
  return table_;
}

std::vector<table::Stretch> Group::locate(const table::Table& table, table::Rows rows, const Cancel&) {
  const MutexLock lock(mutex_);
  const auto url_for = [&](std::size_t holder) {
    for (std::size_t tried = 0; !is_up_[holder] && tried < is_up_.size(); ++tried) {
      holder = (holder + 1) % is_up_.size();
    }
    return "grpc://" + options_.holders[holder];
  };
  std::vector<table::Stretch> stretches;
  for (const table::Piece& piece : table.plan().pieces) {
    if (const table::Rows part = piece.rows.within(rows); part.count > 0) {
      table::extend(stretches, part, url_for(piece.holder - 1));
    }
  }
  return stretches.empty() ? std::vector<table::Stretch>{{.rows = rows, .url = url_for(0)}} : stretches;
}

}  // namespace feedline::kubeflow
