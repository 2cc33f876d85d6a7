#include "app/worker/cluster_handler.h"

#include <ranges>

#include "app/worker/shared_source.h"
#include "base/log.h"
#include "control/control_channel.h"

namespace feedline {
namespace {

constexpr std::size_t kMaxMembersNamed = 5;

/// How long to wait for a change of the named sources to show in the mounts. After that, it shows within
/// their TTL.
constexpr Duration kSyncSourcesTimeout = 3s;

constexpr Duration kReplicateTimeout = 3s;

/// A file:// source is not shared: the folder may differ between machines, and no member may name another's
/// files.
bool is_shareable(const NamedSource& named) {
  return named.source.address.scheme != "file";
}

/// Removes the variables that must not be shared from a stored definition. Those of tables and volumes have
/// no variables.
std::string scrubbed_definition(const cluster::NameRecord& record) {
  const Result<AddSource> command = expect<AddSource>(decode_message(record.definition));
  const bool has_too_many =
      command && command->named.source.caller.environment != shared_variables_of(command->named.source);
  return has_too_many ? definition_of(command->named) : record.definition;
}

}  // namespace

std::string describe_members(std::string_view heading, const std::vector<std::string>& missed) {
  std::string text = missed.empty() ? "" : format_text("{}: {}", heading, count_of(missed.size(), "member"));
  for (const std::string& line : std::span(missed).first(std::min(missed.size(), kMaxMembersNamed))) {
    text += "\n  " + line;
  }
  return text;
}

Result<> ClusterHandler::join(const Settings& settings, const std::string& state_folder) {
  if (!settings.is_member()) {
    return {};
  }
  cluster::Cluster::Options options{
      .token = settings.token,
      .other_token = settings.other_token,
      .url = settings.url,
      .flight_url = settings.flight_url,
      .zone = settings.zone.empty() ? variable(current_environment(), {"FEEDLINE_ZONE"}) : settings.zone,
      .ca_file = settings.tls_ca,
      .folder = state_folder + "/cluster",
      .lease = settings.lease,
      .repair_after = settings.repair_after,
      .retry_timeout = settings.patience};
  if (!settings.cluster.empty()) {
    options.etcd = FL_TRY(cluster::parse_etcd_address(settings.cluster, current_environment()));
  }
  for (const std::string& peer : settings.peers) {
    options.peers.push_back(settings.url.substr(0, settings.url.find("://") + 3) + peer);
  }
  const auto handle_table_request = [this](std::string_view request, const Cancel& cancel) {
    TableService* tables = callbacks_.tables().value_or(nullptr);
    return tables != nullptr ? std::optional(tables->handle_peer_request(request, cancel)) : std::nullopt;
  };
  cluster_ = FL_TRY(cluster::Cluster::join(
      cache_, options,
      {.mounts = {.expire_key = callbacks_.invalidate_key, .forget = callbacks_.invalidate},
       .open_for_preload = std::bind_front(open_for_preload, std::ref(views_)),
       .apply_name = std::bind_front(&ClusterHandler::apply, this),
       .scrub_name = scrubbed_definition,
       .handle_table_request = handle_table_request}));
  return {};
}

void ClusterHandler::start() {
  if (!cluster_) {
    return;
  }
  // The sources that this member had before joining become the cluster's, unless the cluster already knows
  // their names.
  const std::vector<NamedSource> current = sources_.current().value_or({});
  const std::vector<cluster::NameRecord> known = cluster_->replicated_names().all();
  std::vector<cluster::NameRecord> own;
  for (const NamedSource& named : current) {
    if (is_shareable(named) && !std::ranges::contains(known, named.name, &cluster::NameRecord::name)) {
      own.push_back({.name = named.name, .time = named.added, .definition = definition_of(named)});
    }
  }
  cluster_->replicated_names().merge(own);
  cluster_->start();
}

Result<Done> ClusterHandler::add_source(const AddSource& command, const Cancel& cancel) {
  FL_TRY(sources_.add(command));
  if (cluster_ && is_shareable(command.named)) {
    return replicate_source(command.named.name, definition_of(command.named), cancel);
  }
  FL_TRY(callbacks_.sync_sources(cancel));
  return Done{cluster_ ? "A file:// source is this member's alone. Add it on each one that has the folder"
                       : ""};
}

Result<Done> ClusterHandler::remove_source(const std::string& name, const Cancel& cancel) {
  const Target in_tree{.address = {.scheme = std::string(kTreeScheme), .bucket = name}};
  if (cluster_ && is_shareable(FL_TRY(sources_.resolve(in_tree)).front())) {
    return replicate_source(name, "", cancel);
  }
  FL_TRY(sources_.remove(name));
  return callbacks_.sync_sources(cancel).transform([] { return Done(); });
}

Result<Done> ClusterHandler::replicate_source(const std::string& name, std::string definition,
                                              const Cancel& cancel) {
  FL_TRY(cluster_->replicated_names().set(name, std::move(definition)));
  const std::string missed = describe_members("Not reached", cluster_->sync_names_with_peers(cancel));
  return Done{missed.empty() ? "" : missed + "\nEach follows when it is back"};
}

Result<> ClusterHandler::apply(const cluster::NameRecord& record) {
  if (record.name.starts_with(volume::kReplicatedNamePrefix)) {
    return callbacks_.record_volume_location(record.name.substr(volume::kReplicatedNamePrefix.size()),
                                             record.definition);
  }
  if (record.name.starts_with(table::kReplicatedNamePrefix)) {
    return FL_TRY(callbacks_.tables())
        ->apply(record.name.substr(table::kReplicatedNamePrefix.size()), record.definition);
  }
  const std::vector<NamedSource> all = FL_TRY(sources_.current());
  const auto old = std::ranges::find(all, record.name, &NamedSource::name);
  if (old != all.end() && !is_shareable(*old)) {
    return {};
  }
  if (record.definition.empty()) {
    FL_TRY(old == all.end() ? Result<>() : sources_.remove(record.name));
  } else {
    AddSource command = FL_TRY(expect<AddSource>(decode_message(record.definition)));
    Target& source = command.named.source;
    if (!is_shareable(command.named) || !source.identity) {
      return fail(ErrorKind::failed, "it is no source that members can share");
    }
    use_existing_directory(source.caller);
    // A credential helper's variables are never shared, so this member retains the ones that it has for the
    // source.
    if (old != all.end() && old->source.address == source.address &&
        shared_variables_of(old->source) == source.caller.environment) {
      source.caller.environment = old->source.caller.environment;
    }
    cache_.refresh(source.identity->origin, source.address.path);
    FL_TRY(sources_.add(command));
  }
  if (const Result<> shown = callbacks_.sync_sources(cancel_after(kSyncSourcesTimeout)); !shown) {
    log::warning("{}", shown.error().message);
  }
  return {};
}

Done ClusterHandler::invalidate(const cluster::ForgetRequest& invalidation, const std::string& source,
                                const Cancel& cancel) {
  std::atomic<std::uint64_t> evicted = 0;
  const std::string missed =
      cluster_ ? describe_members("Not reached", cluster_->forget_on_peers(invalidation, evicted, cancel))
               : "";
  evicted += callbacks_.invalidate(invalidation, cancel);
  const std::string done =
      invalidation.bytes ? format_text("Evicted {} of {}", format_size(evicted), source) : "";
  return {format_text("{}{}{}", done, done.empty() || missed.empty() ? "" : "\n", missed)};
}

void ClusterHandler::replicate_volume_location(const std::string& name,
                                               const std::optional<SourceAddress>& repository) {
  const std::string key = std::string(volume::kReplicatedNamePrefix) + name;
  if (cluster_ && cluster_->replicated_names().set(key, repository ? repository->text() : "")) {
    // Members that are down catch up later.
    std::ignore = cluster_->sync_names_with_peers(cancel_after(kReplicateTimeout));
  }
}

ClusterStatus ClusterHandler::status() {
  if (!cluster_) {
    return {};
  }
  ClusterStatus status{.other_zone_bytes = cluster_->members().traffic().other_zone_bytes,
                       .problem = cluster_->problem()};
  for (const auto& [member, heard, is_self, problem] : cluster_->report_members()) {
    const cluster::MemberHealth health = heard.value_or({});
    status.members.push_back({.address = member.url,
                              .zone = member.zone,
                              .self = is_self,
                              .problem = problem,
                              .age_seconds = heard ? std::optional(to_seconds(health.age)) : std::nullopt,
                              .capacity_bytes = member.capacity,
                              .used_bytes = health.used_bytes,
                              .pinned_bytes = health.pinned_bytes,
                              .hit_bytes = health.hit_bytes,
                              .peer_bytes = health.peer_bytes,
                              .fetched_bytes = health.fetched_bytes,
                              .shared_bytes = health.shared_bytes});
  }
  for (const auto& [purpose, counts] :
       std::views::zip(cluster::PeerTraffic::kPurposeNames, cluster_->members().traffic().all())) {
    status.calls[std::string(purpose)] = {
        .made = counts.calls_made, .served = counts.calls_served, .sent_bytes = counts.sent_bytes};
  }
  return status;
}

}  // namespace feedline
