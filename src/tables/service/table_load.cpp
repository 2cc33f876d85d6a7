#include "tables/service/table_load.h"

#include <arrow/type.h>

#include <ranges>

#include "base/random.h"
#include "tables/service/planner.h"

namespace feedline::table {
namespace {

constexpr std::size_t kMaxConcurrentMembers = 64;
constexpr unsigned kLoadAttempts = 3;
constexpr Duration kProbeTimeout = 20s;
constexpr Duration kEndJobTimeout = 2s;

}  // namespace

Result<LoadResult> TableLoad::run(const LoadRequest& request, const Cancel& cancel) {
  PlanningResult planned = FL_TRY(make_plan(context_, request, cancel));
  TablePlan& plan = planned.plan;
  progress_.files = plan.files.size();
  for (unsigned attempt = 1;; ++attempt) {
    const std::vector<std::string> left_out = choose_holders(plan, cancel);
    plan.is_portable = left_out.empty() && plan.access.address.scheme != "file";
    divide_into_pieces(plan,
                       holders_ | std::views::transform(&TableMember::id) | std::ranges::to<std::vector>());
    const bool is_shared = members_.up().size() > 1;
    table_ = FL_TRY(plans_.put(plan, is_shared ? kMaxSharedPlanBytes : context_.max_plan_bytes()));
    table_->set_files(planned.files);
    progress_.bytes = table_->estimate_bytes({.count = plan.rows()});
    const Result<std::uint64_t> bytes = decode_on_holders(request.pinned_until, cancel);
    const auto is_lost = [](const TableMember& member) { return member.client && !member.client->is_up(); };
    if (!bytes && attempt < kLoadAttempts && std::ranges::any_of(holders_, is_lost)) {
      end_jobs();
      plans_.collect_garbage();
      continue;
    }
    const std::uint64_t total_bytes = FL_TRY(bytes);
    return LoadResult{.summary = {.name = plan.name,
                                  .plan = plan.id,
                                  .version = plan.version,
                                  .source = plan.source,
                                  .columns = table_->schema()->field_names(),
                                  .filter = plan.filter,
                                  .snapshot = plan.snapshot,
                                  .rows = plan.rows(),
                                  .bytes = total_bytes,
                                  .members = holders_.size(),
                                  .pinned_until = request.pinned_until},
                      .left_out = left_out,
                      .notes = planned.notes};
  }
}

std::vector<std::string> TableLoad::choose_holders(const TablePlan& plan, const Cancel& cancel) {
  const std::vector<TableMember> candidates = members_.up();
  std::vector<Result<TableMessage>> responses(candidates.size());
  const Cancel timed_out = cancel_after(kProbeTimeout);
  std::ignore = parallel_for(candidates.size(), kMaxConcurrentMembers, [&](std::size_t index) {
    const TableMember& member = candidates[index];
    if (!member.is_reachable) {
      responses[index] = fail(ErrorKind::failed, "{} needs a --flight-listen that other machines reach",
                              member.client ? member.client->url() : "this member");
    } else if (member.client && !plan.files.empty()) {
      responses[index] =
          members_.send(member, ProbeFile{access_to_share(plan.access), plan.files.front().file},
                        [&] { return timed_out() || cancel(); });
    }
    return Result<>();
  });
  holders_.clear();
  std::vector<std::string> left_out;
  for (const auto& [member, response] : std::views::zip(candidates, responses)) {
    if (response) {
      holders_.push_back(member);
    } else if (!member.client || member.client->is_up()) {
      left_out.push_back(response.error().message);
    }
  }
  if (holders_.empty()) {
    holders_.push_back(candidates.front());
  }
  std::ranges::sort(holders_, {}, &TableMember::id);
  return left_out;
}

Result<std::uint64_t> TableLoad::decode_on_holders(WallTime pinned_until, const Cancel& cancel) {
  const TablePlan& plan = table_->plan();
  job_ = format_text("{:016x}", random_id());
  const TableMessage put_plan =
      PutPlan{holders_.size() > 1 || holders_.front().client ? encode_plan_to_share(plan) : ""};
  FL_TRY(parallel_for(holders_.size(), kMaxConcurrentMembers, [&](std::size_t index) {
    return holders_[index].client
               ? members_.send(holders_[index], put_plan, cancel).transform([](const TableMessage&) {})
               : Result<>();
  }));
  for (;;) {
    std::atomic<std::uint64_t> rows = 0;
    std::atomic<std::uint64_t> bytes = 0;
    std::atomic<std::size_t> done = 0;
    FL_TRY(parallel_for(holders_.size(), holders_.size(), [&](std::size_t index) -> Result<> {
      const TableMessage response =
          FL_TRY(members_.send(holders_[index], DecodePieces{job_, plan.id, pinned_until}, cancel));
      if (const auto* status = std::get_if<TableResponse>(&response)) {
        rows += status->rows;
        bytes += status->bytes;
        done += status->is_done ? 1 : 0;
      }
      return cancel() ? cancelled() : Result<>();
    }));
    progress_.done_bytes = table_->estimate_bytes({.count = rows});
    if (done == holders_.size()) {
      return bytes.load();
    }
  }
}

void TableLoad::end_jobs() {
  const Cancel timed_out = cancel_after(kEndJobTimeout);
  std::ignore = parallel_for(table_ ? holders_.size() : 0, kMaxConcurrentMembers, [&](std::size_t index) {
    std::ignore = members_.send(holders_[index], EndDecodeJob{job_}, timed_out);
    return Result<>();
  });
  table_.reset();
}

}  // namespace feedline::table
