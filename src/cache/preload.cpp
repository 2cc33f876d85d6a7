#include "cache/preload.h"

namespace feedline {
namespace {

/// A few objects that can't be read don't hold up the rest. So many mean that none can.
constexpr std::uint64_t kMaxFailures = 100;

}  // namespace

Result<> Preload::survey(const Cancel& cancel) {
  Store& store = view_.cache().store();
  const Store::Totals totals = store.totals();
  std::uint64_t needed = 0;
  const Visitor count = [&](const Object& object) -> Result<> {
    ++files_;
    bytes_ += object.size;
    if (pins() && object.size > 0) {
      const std::optional<Record> record = store.find(object);
      const std::uint64_t share =
          is_spread() ? view_.peers()->own_share(object, options_.replicas) : object.size;
      needed +=
          share > 0
              ? Space::cost_of(share - std::min(share, record && record->is_pinned() ? record->held : 0))
              : 0;
    }
    return {};
  };
  FL_TRY(for_each_object(count, cancel));
  if (needed > view_.cache().room_for_pins()) {
    return fail(ErrorKind::too_large,
                "a pin of {} does not fit a cache of {}, of which {} is pinned. Raise --cache-size, or evict "
                "another pin",
                format_size(bytes_), format_size(totals.capacity),
                format_size(totals.pinned + view_.cache().counters().sealed_bytes));
  }
  surveyed_ = true;
  return {};
}

Result<> Preload::fetch(const Cancel& cancel) {
  Store& store = view_.cache().store();
  const Cancel stop = [&] { return given_up_ || cancel(); };
  // What is cached of a pin is pinned first, so that fetching the rest may displace anything else.
  if (pins() && !is_spread()) {
    const Visitor pin = [&](const Object& object) -> Result<> {
      store.pin(object, options_.pinned_until);
      return {};
    };
    FL_TRY(for_each_object(pin, cancel));
  }
  const Claim claim{.spared = pins() ? "" : keys_under(view_.origin(), view_.root()),
                    .even_busy = true,
                    .pinned_until = options_.pinned_until};
  Sweep::Options how{.priority = Priority::declared,
                     .terms = {.claim = claim, .see_through = true},
                     .cancel = stop,
                     .on_part = std::bind_front(&Preload::note_part, this)};
  if (is_spread()) {
    how.fetch = [&](const Object& object, Run run, const Cancel& ended) {
      return view_.peers()->replicate(view_.fetcher(), object, run, claim, options_.replicas, ended);
    };
  }
  Sweep sweep(view_.fetcher(), view_.scheduler(), std::move(how));
  const Result<> fed = for_each_object([&](const Object& object) { return sweep.add(object); }, stop);
  sweep.wait();
  if (const MutexLock lock(mutex_); first_error_ && !cancel()) {
    return fail(first_error_->kind, "{}{}", first_error_->message,
                failures_ > 1 ? format_text(" ({} more requests failed)", failures_ - 1) : "");
  }
  if (sweep.is_full() && pins()) {
    return fail(ErrorKind::too_large,
                "the cache has no room for the rest of the pin. Check its disk and the other pins");
  }
  if (!sweep.is_full()) {
    FL_TRY(fed);
  }
  // So that the kernel may read a model by itself from its first open. A dataset would take too long.
  return for_each_object(
      [&](const Object& object) -> Result<> {
        if (!object.is_small() && is_weights(object.key)) {
          store.verify(object, cancel);
        }
        return cancel() ? cancelled() : Result<>();
      },
      cancel);
}

Preload::Progress Preload::progress() const {
  return {.files = files_, .bytes = bytes_, .done_bytes = done_bytes_, .surveyed = surveyed_};
}

Result<> Preload::for_each_object(const Visitor& visit, const Cancel& cancel) {
  const Walker::Visitor visit_entry = [&](const std::string& prefix, const Entry& entry) {
    return visit(object_for(view_.origin(), prefix, entry));
  };
  if (!options_.paths) {
    return visit_path("", visit_entry, cancel);
  }
  for (const std::string& path : *options_.paths) {
    FL_TRY(visit_path(path, visit_entry, cancel));
  }
  return {};
}

Result<> Preload::visit_path(const std::string& path, const Walker::Visitor& visit, const Cancel& cancel) {
  const std::string key = view_.root() + path;
  if (!path.empty()) {
    const std::string folder(parent_prefix(key));
    const Catalog::Found found = FL_TRY(view_.catalog()
                                            .look_up(folder, key.substr(folder.size()), cancel)
                                            .transform_error(about(printable(path))));
    if (!found.entry) {
      return fail(ErrorKind::not_found, "{} is in the list, but not in the source", printable(path));
    }
    if (found.entry->kind != Kind::folder) {
      return visit(folder, *found.entry);
    }
  }
  const Walker::OnError give_up = [](Error error) { return Result<>(std::unexpect, std::move(error)); };
  return view_.walker().walk(path.empty() ? key : key + '/', visit, give_up, cancel);
}

void Preload::note_part(const Object& object, std::uint64_t bytes, const Result<>& outcome) {
  if (outcome) {
    // A reader may have fetched it meanwhile, with no pin.
    if (pins() && !is_spread()) {
      view_.cache().store().pin(object, options_.pinned_until);
    }
    done_bytes_ += bytes;
    return;
  }
  const MutexLock lock(mutex_);
  if (outcome.error().kind != ErrorKind::cancelled) {
    first_error_ = first_error_.value_or(about(printable(object.key))(outcome.error()));
    given_up_ = given_up_ || ++failures_ >= kMaxFailures || is_outage(outcome.error());
  }
}

}  // namespace feedline
