#include "tables/service/plan_store.h"

#include <unistd.h>

#include <filesystem>
#include <ranges>

#include "base/log.h"
#include "base/packing.h"
#include "crypto/hash.h"
#include "sources/address/caller_variables.h"
#include "tables/request/table_request_fields.h"

namespace feedline::table {
namespace {

constexpr std::string_view kPlanSuffix = ".plan";
constexpr std::string_view kNameSuffix = ".name";
constexpr std::array<std::string_view, 1> kSummaryFormat{"table-name-1"};

/// A plan that was accepted stays readable, also with less `--memory`.
constexpr std::uint64_t kMaxStoredPlanBytes = 1024 * kGiB;

constexpr Duration kOldPlanRetention = 24h;
constexpr std::size_t kMaxOldPlansOfAName = 8;
constexpr Duration kIdleMappingTimeout = 60s;

Result<> save_with_checksum(const std::string& path, const std::string& bytes) {
  return replace_file(path, pack(hash64(bytes)) + bytes);
}

/// Adds the REST catalog's variables to those of the table's source.
Environment with_catalog_variables(Environment variables, const TableAccess& access) {
  if (!access.catalog.url.empty()) {
    variables.merge(variables_matching(access.caller.environment, std::array{"FEEDLINE_CATALOG_*"}));
  }
  return variables;
}

Environment variables_to_store_for(const TableAccess& access) {
  return with_catalog_variables(variables_to_store(access.caller, access.address.scheme), access);
}

}  // namespace

TableAccess access_to_share(TableAccess access) {
  access.caller.environment =
      with_catalog_variables(variables_to_share(access.caller.environment, access.address.scheme), access);
  return access;
}

std::string encode_plan_to_share(TablePlan plan) {
  plan.access = access_to_share(std::move(plan.access));
  return encode_plan(plan);
}

std::string encode_summary(const TableSummary& summary) {
  return encode_named(std::variant<TableSummary>(summary), kSummaryFormat);
}

Result<TableSummary> decode_summary(std::string_view bytes) {
  return std::get<TableSummary>(FL_TRY(decode_named<std::variant<TableSummary>>(bytes, kSummaryFormat)));
}

PlanStore::PlanStore(TableContext& context, std::string folder)
    : context_(context), folder_(std::move(folder)) {
  const MutexLock lock(mutex_);
  std::error_code error;
  for (std::filesystem::directory_iterator it(folder_, error); it != std::filesystem::end(it);
       it.increment(error)) {
    if (const Result<> loaded = load_file(it->path()); !loaded) {
      log::warning("cannot read {}: {}. Load its table again", it->path().native(), loaded.error().message);
    }
  }
}

Result<> PlanStore::load_file(const std::string& path) {
  if (path.ends_with(".new")) {
    ::unlink(path.c_str());  // A crash left this temporary file, which may hold secrets.
  }
  if (!path.ends_with(kPlanSuffix) && !path.ends_with(kNameSuffix)) {
    return {};
  }
  const std::string contents = FL_TRY(read_file(path, kMaxStoredPlanBytes));
  std::string_view bytes = contents;
  if (const auto hash = unpack<std::uint64_t>(bytes); hash != hash64(bytes)) {
    return fail(ErrorKind::failed, "it is damaged");
  }
  if (path.ends_with(kNameSuffix)) {
    const TableSummary summary = FL_TRY(decode_summary(bytes));
    names_[summary.name] = summary;
  } else {
    TablePlan plan = FL_TRY(decode_plan(bytes));
    // A plan from an earlier release has the command's whole environment.
    if (Environment stored = variables_to_store_for(plan.access); stored != plan.access.caller.environment) {
      plan.access.caller.environment = std::move(stored);
      if (const Result<> saved = save_with_checksum(path, encode_plan(plan)); !saved) {
        log::warning("cannot remove unneeded variables from {}: {}", path, saved.error().message);
      }
    }
    const std::shared_ptr<Table> table = FL_TRY(Table::open(context_, std::move(plan)));
    plans_[table->plan().id].table = table;
  }
  return {};
}

Result<std::shared_ptr<Table>> PlanStore::put(TablePlan plan, std::uint64_t max_bytes) {
  plan.access.caller.environment = variables_to_store_for(plan.access);
  const std::string bytes = encode_plan(plan);
  if (bytes.size() > max_bytes) {
    return fail(ErrorKind::too_large,
                "its files and deletes take more than {} to describe. Compact it, or narrow it with --filter",
                format_size(max_bytes));
  }
  std::shared_ptr<Table> table = FL_TRY(Table::open(context_, std::move(plan)));
  const MutexLock lock(mutex_);
  FL_TRY(make_private_folder(folder_));
  FL_TRY(save_with_checksum(path_of(table->plan().id, kPlanSuffix), bytes));
  plans_[table->plan().id] = {.table = table};
  return table;
}

Result<std::shared_ptr<Table>> PlanStore::put_received(std::string_view bytes) {
  TablePlan plan = FL_TRY(decode_plan(bytes));
  plan.access = access_to_share(std::move(plan.access));  // An earlier release sends all variables.
  // A credential helper's variables are never sent, so preserve the ones that this member already has for the
  // plan.
  const std::shared_ptr<Table> known = find_by_id(plan.id);
  if (known && access_to_share(known->plan().access).caller.environment == plan.access.caller.environment) {
    plan.access.caller.environment = known->plan().access.caller.environment;
  }
  return put(std::move(plan), kMaxSharedPlanBytes);
}

std::shared_ptr<Table> PlanStore::find_by_id(const std::string& id, Purpose purpose) {
  const MutexLock lock(mutex_);
  const auto found = plans_.find(id);
  if (found == plans_.end()) {
    return nullptr;
  }
  StoredPlan& stored = found->second;
  stored.may_have_pins = stored.may_have_pins || purpose == Purpose::pinning;
  stored.last_used = SteadyClock::now();
  return stored.is_dropped ? nullptr : stored.table;
}

std::shared_ptr<Table> PlanStore::find_by_version(const std::string& name, const std::string& version) {
  const MutexLock lock(mutex_);
  for (auto& [id, stored] : plans_) {
    if (stored.table->plan().name == name && stored.table->plan().version == version && !stored.is_dropped) {
      stored.last_used = SteadyClock::now();
      return stored.table;
    }
  }
  return nullptr;
}

Result<> PlanStore::set_current(const TableSummary& summary) {
  const MutexLock lock(mutex_);
  FL_TRY(make_private_folder(folder_));
  FL_TRY(save_with_checksum(path_of(summary.name, kNameSuffix), encode_summary(summary)));
  names_[summary.name] = summary;
  if (const auto found = plans_.find(summary.plan); found != plans_.end()) {
    found->second = {.table = found->second.table};
  }
  return {};
}

Result<> PlanStore::drop(const std::string& name) {
  const MutexLock lock(mutex_);
  if (::unlink(path_of(name, kNameSuffix).c_str()) != 0 && errno != ENOENT) {
    return fail_errno("cannot remove {}", path_of(name, kNameSuffix));
  }
  names_.erase(name);
  for (auto& [id, stored] : plans_) {
    stored.is_dropped = stored.is_dropped || stored.table->plan().name == name;
  }
  return {};
}

std::optional<TableSummary> PlanStore::current(const std::string& name) {
  const MutexLock lock(mutex_);
  const auto found = names_.find(name);
  return found == names_.end() ? std::nullopt : std::optional(found->second);
}

std::vector<TableSummary> PlanStore::all_current() {
  const MutexLock lock(mutex_);
  return names_ | std::views::values | std::ranges::to<std::vector>();
}

void PlanStore::collect_garbage() {
  const MutexLock lock(mutex_);
  std::vector<StoredPlan*> idle;
  for (auto& [id, stored] : plans_) {
    stored.table->close_unused(kIdleMappingTimeout);
    const auto named = names_.find(stored.table->plan().name);
    if (stored.table.use_count() == 1 && (named == names_.end() || named->second.plan != id)) {
      idle.push_back(&stored);
    }
  }
  std::ranges::sort(idle, std::greater(), &StoredPlan::last_used);
  std::map<std::string, std::size_t> counts;
  for (StoredPlan* stored : idle) {
    const std::string id = stored->table->plan().id;
    if (stored->is_dropped || ++counts[stored->table->plan().name] > kMaxOldPlansOfAName ||
        SteadyClock::now() - stored->last_used > kOldPlanRetention) {
      // Delete the plan last, since the pieces can't be found without it.
      stored->table->evict();
      context_.flush_cache();
      ::unlink(path_of(id, kPlanSuffix).c_str());
      plans_.erase(id);
    } else if (std::exchange(stored->may_have_pins, false)) {
      stored->table->set_pins({}, {});
    }
  }
}

std::string PlanStore::path_of(const std::string& stem, std::string_view suffix) const {
  return format_text("{}/{}{}", folder_, percent_encode(stem), suffix);
}

}  // namespace feedline::table
