#include "formats/table/tables.h"

#include <ranges>

#include "base/log.h"
#include "base/overloaded.h"
#include "formats/table/load.h"

namespace feedline::table {
namespace {

constexpr std::size_t kMaxTables = 1024;
constexpr Duration kTableTendInterval = 500ms;

/// A member that is only restarting is back within this time. Meanwhile its rows are decoded if they are
/// read.
constexpr Duration kTakeOverAfter = 3s;
constexpr Duration kBuildRetryAfter = 30s;
constexpr Duration kPlanFetchLimit = 5s;

/// Holders have a plan, and most members are holders.
constexpr std::size_t kMembersAskedForAPlan = 16;

std::unexpected<Error> no_table(const std::string& name) {
  return fail(ErrorKind::not_found, "there is no table {}. `feedline table list` shows those that are loaded",
              printable(name));
}

Call outcome_of(const Result<>& result) {
  return Outcome{.error = result ? std::nullopt : std::optional(result.error())};
}

}  // namespace

Tables::Tables(Cache& cache, const Options& options)
    : workshop_(cache, options.patience, options.memory),
      shelf_(workshop_, options.folder),
      cluster_(options.cluster),
      crew_(options.cluster, options.flight_url, std::bind_front(&Tables::answer, this)),
      ticker_(kTableTendInterval, [this] { tend(); }) {}

Result<Loaded> Tables::load(const Request& request, LoadProgress& progress, const Cancel& cancel) {
  if (!shelf_.current(request.name) && shelf_.all_current().size() >= kMaxTables) {
    return fail(ErrorKind::too_large, "there are {} tables, which is the limit. Drop one", kMaxTables);
  }
  Result<Loaded> outcome = [&]() -> Result<Loaded> {
    Load load(workshop_, shelf_, crew_, progress);
    Loaded loaded = FL_TRY(load.run(request, cancel));
    workshop_.cache().flush();
    loaded.left_out.append_range(FL_TRY(publish(request.name, encode_summary(loaded.summary), cancel)));
    return loaded;
  }();
  shelf_.tidy();
  return outcome;
}

Result<std::vector<std::string>> Tables::drop(const std::string& name, const Cancel& cancel) {
  return shelf_.current(name) ? publish(name, "", cancel) : no_table(name);
}

Result<std::vector<std::string>> Tables::publish(const std::string& name, const std::string& definition,
                                                 const Cancel& cancel) {
  FL_TRY(cluster_ != nullptr ? cluster_->registry().set(std::string(kRegistryPrefix) + name, definition)
                             : apply(name, definition));
  return cluster_ != nullptr ? cluster_->send_sources(cancel) : std::vector<std::string>();
}

Result<> Tables::apply(const std::string& name, const std::string& definition) {
  FL_TRY(definition.empty() ? shelf_.drop(name) : shelf_.set_current(FL_TRY(decode_summary(definition))));
  shelf_.tidy();
  return {};
}

std::string Tables::answer_peer(std::string_view call, const Cancel& cancel) {
  const Result<Call> asked = decode_call(call);
  return encode_call(asked ? answer(*asked, cancel) : Outcome{.error = asked.error()});
}

Call Tables::answer(const Call& call, const Cancel& cancel) {
  const Call no_plan = outcome_of(fail(ErrorKind::not_found, "the table was dropped meanwhile"));
  return std::visit<Call>(
      Overloaded{[&](const Probe& wanted) { return outcome_of(probe(wanted, cancel)); },
                 [&](const PutPlan& put) {
                   return outcome_of(shelf_.put_received(put.plan).transform([](const auto&) {}));
                 },
                 [&](const GetPlan& get) {
                   const std::shared_ptr<Table> table = shelf_.with_id(get.id);
                   return table ? PutPlan{encode_plan_to_share(table->plan())} : no_plan;
                 },
                 [&](const Build& build) {
                   const std::shared_ptr<Table> table = shelf_.with_id(build.id, Shelf::Use::pinning);
                   return table ? builds_.advance(build.job, table, pieces_of(table->plan(), crew_.self()),
                                                  build.pinned_until)
                                : no_plan;
                 },
                 [&](const EndBuild& end) {
                   builds_.end(end.job);
                   workshop_.cache().flush();
                   return Outcome();
                 },
                 [](const Outcome& outcome) { return outcome; }},
      call);
}

Result<> Tables::probe(const Probe& wanted, const Cancel& cancel) {
  const std::shared_ptr<Files> files = FL_TRY(workshop_.open(wanted.access, cancel));
  if (FL_TRY(files->stat(wanted.file, cancel)).version != wanted.file.version) {
    return fail(ErrorKind::stale, "{} is another file", files->name_of(wanted.file));
  }
  return {};
}

std::vector<std::string> Tables::names() {
  return list() | std::views::transform(&Summary::name) | std::ranges::to<std::vector>();
}

Result<std::shared_ptr<Table>> Tables::named(const std::string& name, const std::string& version,
                                             const Cancel& cancel) {
  const std::optional<Summary> summary = shelf_.current(name);
  if (!summary) {
    return no_table(name);
  }
  if (version.empty() || version == summary->version) {
    return with_id(summary->plan, cancel).transform_error(about("the table " + name));
  }
  if (std::shared_ptr<Table> earlier = shelf_.with_version(name, version)) {
    return earlier;
  }
  return fail(ErrorKind::not_found, "the table {} has been loaded again, and its version {} is gone", name,
              printable(version));
}

Result<std::shared_ptr<Table>> Tables::with_id(const std::string& id, const Cancel& cancel) {
  if (std::shared_ptr<Table> table = shelf_.with_id(id)) {
    return table;
  }
  for (const Crew::Hand& hand :
       crew_.hands() | std::views::drop(1) | std::views::take(kMembersAskedForAPlan)) {
    const Call answer = crew_.ask(hand, GetPlan{id}, cancel).value_or(Outcome());
    if (const auto* put = std::get_if<PutPlan>(&answer)) {
      return shelf_.put_received(put->plan);
    }
  }
  return fail(ErrorKind::not_found, "that version has been dropped or lost. Load the table again");
}

std::vector<Stretch> Tables::locate(const Table& table, Rows rows, const Cancel& cancel) {
  return crew_.locate(table.plan(), rows, cancel);
}

void Tables::tend() {
  std::map<std::string, Duty> duties;
  for (const Summary& summary : shelf_.all_current()) {
    meet(summary, duties[summary.plan] = std::move(duties_[summary.plan]));
    duties_.erase(summary.plan);
  }
  for (const auto& [id, duty] : std::exchange(duties_, std::move(duties))) {
    builds_.end(id);
  }
  builds_.tidy();
  shelf_.tidy();
}

void Tables::meet(const Summary& summary, Duty& duty) {
  const std::shared_ptr<Table> table = with_id(summary.plan, cancel_after(kPlanFetchLimit)).value_or(nullptr);
  if (!table) {
    return;
  }
  const std::vector<Crew::Hand> hands = crew_.hands();
  std::vector<std::size_t> pieces;
  for (const auto& [piece, server] : std::views::enumerate(Crew::servers_of(table->plan(), hands))) {
    if (server == &hands.front()) {
      pieces.push_back(piece);
    }
  }
  if (table != duty.table.lock() || pieces != duty.pieces || summary.pinned_until != duty.pinned_until) {
    builds_.end(summary.plan);
    table->set_pins(pieces, summary.pinned_until);
    duty = {.table = table,
            .pieces = pieces,
            .pinned_until = summary.pinned_until,
            .due = SteadyClock::now() + kTakeOverAfter};
  }
  if (duty.is_met || SteadyClock::now() < duty.due || summary.pinned_until < WallClock::now()) {
    return;
  }
  if (const Outcome outcome = builds_.advance(summary.plan, table, pieces, summary.pinned_until);
      outcome.is_done) {
    builds_.end(summary.plan);
    duty.is_met = !outcome.error;
    duty.due = SteadyClock::now() + kBuildRetryAfter;
    if (outcome.error) {
      log::warning("cannot keep rows of the table {}: {}", summary.name, outcome.error->message);
    }
  }
}

}  // namespace feedline::table
