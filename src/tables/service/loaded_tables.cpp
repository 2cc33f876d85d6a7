#include "tables/service/loaded_tables.h"

#include <random>
#include <ranges>

#include "base/log.h"
#include "base/overloaded.h"
#include "base/random.h"
#include "tables/service/table_load.h"

namespace feedline::table {
namespace {

constexpr std::size_t kMaxTables = 1024;
constexpr Duration kTableMaintenanceInterval = 500ms;

/// How long to wait before decoding a lost member's rows in the background. A member that is only restarting
/// is back by then. Meanwhile, its rows are decoded on demand.
constexpr Duration kTakeOverAfter = 3s;

/// After this long, pieces that have failed to decode, or that have been lost since, are decoded again.
constexpr Duration kDecodeRetryDelay = 30s;
constexpr Duration kPlanFetchTimeout = 5s;

/// Every holder has the plan and most members are holders, so asking a few is enough.
constexpr std::size_t kMembersAskedForAPlan = 16;

/// A check asks this many members at random, unless they all need new credentials.
constexpr std::size_t kMembersInACheck = 32;

std::unexpected<Error> no_table(const std::string& name) {
  return fail(ErrorKind::not_found, "there is no table {}. `feedline table list` shows those that are loaded",
              printable(name));
}

TableMessage response_of(const Result<>& result) {
  return TableResponse{.error = result ? std::nullopt : std::optional(result.error())};
}

}  // namespace

LoadedTables::LoadedTables(Cache& cache, const Options& options)
    : context_(cache, options.retry_timeout, options.memory),
      plans_(context_, options.folder),
      cluster_(options.cluster),
      members_(options.cluster, options.flight_url, std::bind_front(&LoadedTables::handle_request, this)),
      maintenance_(kTableMaintenanceInterval, [this] { maintain(); }) {}

Result<LoadResult> LoadedTables::load(const LoadRequest& request, LoadProgress& progress,
                                      const Cancel& cancel) {
  if (!plans_.current(request.name) && plans_.all_current().size() >= kMaxTables) {
    return fail(ErrorKind::too_large, "there are {} tables, which is the limit. Drop one", kMaxTables);
  }
  Result<LoadResult> result = [&]() -> Result<LoadResult> {
    TableLoad load(context_, plans_, members_, progress);
    LoadResult loaded = FL_TRY(load.run(request, cancel));
    context_.flush_cache();
    loaded.left_out.append_range(
        FL_TRY(replicate_name(request.name, encode_summary(loaded.summary), cancel)));
    return loaded;
  }();
  plans_.collect_garbage();
  return result;
}

Result<std::vector<std::string>> LoadedTables::drop(const std::string& name, const Cancel& cancel) {
  return plans_.current(name) ? replicate_name(name, "", cancel) : no_table(name);
}

Result<> LoadedTables::check(const std::string& name, const Caller& caller, const Cancel& cancel) {
  const std::shared_ptr<Table> table = FL_TRY(find_by_name(name, "", cancel));
  const TablePlan& plan = table->plan();
  TableAccess access = plan.access;
  access.caller = caller;
  const CheckPieces request{.id = plan.id, .access = access_to_share(access)};
  std::vector<TableMember> members = members_.up();
  if (std::ranges::contains(TableMembers::servers_of(plan, members), nullptr)) {
    return fail(ErrorKind::unavailable,
                "a member with rows is down, and no other can read the table's files");
  }
  if (request.access.caller.environment == access_to_share(plan.access).caller.environment) {
    std::ranges::shuffle(members, std::mt19937_64(random_id()));
    members.resize(std::min(members.size(), kMembersInACheck));
  }
  std::vector<Result<TableMessage>> responses(members.size());
  std::ignore = parallel_for(members.size(), kMembersInACheck, [&](std::size_t index) {
    responses[index] = members_.send(members[index], request, cancel);
    return Result<>();
  });
  for (const auto& [member, response] : std::views::zip(members, responses)) {
    // The rows of a member that has just gone pass to others.
    if (!response && (!member.client || member.client->ping(cancel))) {
      return std::unexpected(response.error());
    }
  }
  return {};
}

Result<> LoadedTables::check_pieces(const CheckPieces& wanted, const Cancel& cancel) {
  std::shared_ptr<Table> table = FL_TRY(find_by_id(wanted.id, cancel));
  if (access_to_share(table->plan().access).caller.environment != wanted.access.caller.environment) {
    TablePlan plan = table->plan();
    plan.access.caller = wanted.access.caller;
    table = FL_TRY(plans_.put(std::move(plan), UINT64_MAX));
  }
  return table->check_readable(pieces_to_serve(table->plan()), cancel);
}

std::vector<std::size_t> LoadedTables::pieces_to_serve(const TablePlan& plan) const {
  const std::vector<TableMember> members = members_.up();
  std::vector<std::size_t> pieces;
  for (const auto& [piece, server] : std::views::enumerate(TableMembers::servers_of(plan, members))) {
    if (server == &members.front()) {
      pieces.push_back(piece);
    }
  }
  return pieces;
}

Result<std::vector<std::string>> LoadedTables::replicate_name(const std::string& name,
                                                              const std::string& definition,
                                                              const Cancel& cancel) {
  FL_TRY(cluster_ != nullptr
             ? cluster_->replicated_names().set(std::string(kReplicatedNamePrefix) + name, definition)
             : apply(name, definition));
  return cluster_ != nullptr ? cluster_->sync_names_with_peers(cancel) : std::vector<std::string>();
}

Result<> LoadedTables::apply(const std::string& name, const std::string& definition) {
  FL_TRY(definition.empty() ? plans_.drop(name) : plans_.set_current(FL_TRY(decode_summary(definition))));
  plans_.collect_garbage();
  return {};
}

std::string LoadedTables::handle_peer_request(std::string_view request, const Cancel& cancel) {
  const Result<TableMessage> decoded = decode_table_message(request);
  return encode_table_message(decoded ? handle_request(*decoded, cancel)
                                      : TableResponse{.error = decoded.error()});
}

TableMessage LoadedTables::handle_request(const TableMessage& request, const Cancel& cancel) {
  const TableMessage no_plan = response_of(fail(ErrorKind::not_found, "the table was dropped meanwhile"));
  return std::visit<TableMessage>(
      Overloaded{
          [&](const ProbeFile& wanted) { return response_of(probe(wanted, cancel)); },
          [&](const PutPlan& put) {
            return response_of(plans_.put_received(put.plan).transform([](const auto&) {}));
          },
          [&](const GetPlan& get) {
            const std::shared_ptr<Table> table = plans_.find_by_id(get.id);
            return table ? PutPlan{encode_plan_to_share(table->plan())} : no_plan;
          },
          [&](const DecodePieces& decode) {
            const std::shared_ptr<Table> table = plans_.find_by_id(decode.id, PlanStore::Purpose::pinning);
            return table ? jobs_.start_or_poll(decode.job, table, pieces_of(table->plan(), members_.self()),
                                               decode.pinned_until)
                         : no_plan;
          },
          [&](const EndDecodeJob& end) {
            jobs_.end(end.job);
            context_.flush_cache();
            return TableResponse();
          },
          [&](const CheckPieces& wanted) { return response_of(check_pieces(wanted, cancel)); },
          [](const TableResponse& response) { return response; }},
      request);
}

Result<> LoadedTables::probe(const ProbeFile& wanted, const Cancel& cancel) {
  const std::shared_ptr<TableFiles> files = FL_TRY(context_.open_files(wanted.access, cancel));
  if (FL_TRY(files->stat(wanted.file, cancel)).version != wanted.file.version) {
    return fail(ErrorKind::stale, "{} is another file", files->name_of(wanted.file));
  }
  return {};
}

std::vector<std::string> LoadedTables::names() {
  return list() | std::views::transform(&TableSummary::name) | std::ranges::to<std::vector>();
}

Result<std::shared_ptr<Table>> LoadedTables::find_by_name(const std::string& name, const std::string& version,
                                                          const Cancel& cancel) {
  const std::optional<TableSummary> summary = plans_.current(name);
  if (!summary) {
    return no_table(name);
  }
  if (version.empty() || version == summary->version) {
    return find_by_id(summary->plan, cancel).transform_error(with_context("the table " + name));
  }
  if (std::shared_ptr<Table> earlier = plans_.find_by_version(name, version)) {
    return earlier;
  }
  return fail(ErrorKind::not_found, "the table {} has been loaded again, and its version {} is gone", name,
              printable(version));
}

Result<std::shared_ptr<Table>> LoadedTables::find_by_id(const std::string& id, const Cancel& cancel) {
  if (std::shared_ptr<Table> table = plans_.find_by_id(id)) {
    return table;
  }
  for (const TableMember& member :
       members_.up() | std::views::drop(1) | std::views::take(kMembersAskedForAPlan)) {
    const TableMessage response = members_.send(member, GetPlan{id}, cancel).value_or(TableResponse());
    if (const auto* put = std::get_if<PutPlan>(&response)) {
      return plans_.put_received(put->plan);
    }
  }
  return fail(ErrorKind::not_found, "that version has been dropped or lost. Load the table again");
}

void LoadedTables::maintain() {
  std::map<std::string, AssignedPieces> assignments;
  for (const TableSummary& summary : plans_.all_current()) {
    maintain_table(summary, assignments[summary.plan] = std::move(assignments_[summary.plan]));
    assignments_.erase(summary.plan);
  }
  for (const auto& [id, assigned] : std::exchange(assignments_, std::move(assignments))) {
    jobs_.end(id);
  }
  jobs_.end_abandoned();
  plans_.collect_garbage();
}

void LoadedTables::maintain_table(const TableSummary& summary, AssignedPieces& assigned) {
  const std::shared_ptr<Table> table =
      find_by_id(summary.plan, cancel_after(kPlanFetchTimeout)).value_or(nullptr);
  if (!table) {
    return;
  }
  const std::vector<std::size_t> pieces = pieces_to_serve(table->plan());
  if (table != assigned.table.lock() || pieces != assigned.pieces ||
      summary.pinned_until != assigned.pinned_until) {
    jobs_.end(summary.plan);
    table->set_pins(pieces, summary.pinned_until);
    assigned = {.table = table,
                .pieces = pieces,
                .pinned_until = summary.pinned_until,
                .next_attempt = SteadyClock::now() + kTakeOverAfter};
  }
  if (SteadyClock::now() < assigned.next_attempt || summary.pinned_until < WallClock::now()) {
    return;
  }
  if (const TableResponse response = jobs_.start_or_poll(summary.plan, table, pieces, summary.pinned_until);
      response.is_done) {
    jobs_.end(summary.plan);
    assigned.next_attempt = SteadyClock::now() + kDecodeRetryDelay;
    if (response.error) {
      log::warning("cannot keep rows of the table {}: {}", summary.name, response.error->message);
    }
  }
}

}  // namespace feedline::table
