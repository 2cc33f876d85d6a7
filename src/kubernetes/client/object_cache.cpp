#include "kubernetes/client/object_cache.h"

#include <ranges>

#include "base/log.h"

namespace feedline::kubernetes {
namespace {

constexpr Duration kWatchBackoff = 2s;

/// A watch that has not caught up by then is taken to be cut off.
constexpr Duration kCatchUpTimeout = 10s;

std::string key_of(const Json& object) {
  return namespace_of(object) + '/' + name_of(object);
}

/// The managed fields are often half of an object.
std::shared_ptr<const Json> trimmed(Json object) {
  object["metadata"].erase("managedFields");
  return std::make_shared<const Json>(std::move(object));
}

bool differs_only_in_version(Json earlier, const Json& later) {
  earlier["metadata"]["resourceVersion"] = at(later, "metadata", "resourceVersion");
  return earlier == later;
}

}  // namespace

ObjectCache::ObjectCache(ApiClient& api, ObjectSelector selector, std::function<void()> on_change)
    : api_(api),
      selector_(std::move(selector)),
      on_change_(std::move(on_change)),
      thread_([this](const std::stop_token& stop) { run([&] { return stop.stop_requested(); }); }) {}

Result<ObjectList> ObjectCache::objects(const Cancel& cancel) {
  const std::uint64_t needed = std::max<std::uint64_t>(api_.last_written(selector_.type), 1);
  const Cancel is_late = cancel_after(kCatchUpTimeout);
  MutexLock lock(mutex_);
  if (!wait_for(
          advanced_, lock, [&] { return cancel() || is_late(); },
          [&] FL_REQUIRES(mutex_) { return version_ >= needed; })) {
    needs_list_ = needs_list_ || !cancel();
    return fail(ErrorKind::unavailable, "the watch of {} is behind", selector_.type.plural);
  }
  return objects_ | std::views::values | std::ranges::to<std::vector>();
}

void ObjectCache::run(const Cancel& cancel) {
  const auto version = [&] {
    const MutexLock lock(mutex_);
    return version_;
  };
  while (!cancel()) {
    const Result<> ended = needs_list_
                               ? list()
                               : api_.watch(selector_, version(), std::bind_front(&ObjectCache::apply, this),
                                            [&] { return cancel() || needs_list_; });
    if (failed_as(ended, ErrorKind::expired)) {
      needs_list_ = true;
    } else if (!ended && ended.error().kind != ErrorKind::cancelled && sleep_for(kWatchBackoff, cancel)) {
      log::warning("cannot watch {}: {}", selector_.type.plural, ended.error().message);
    }
  }
}

Result<> ObjectCache::list() {
  ApiClient::Listed listed = FL_TRY(api_.list_with_version(selector_));
  {
    const MutexLock lock(mutex_);
    objects_.clear();
    for (Json& object : listed.objects) {
      const std::string key = key_of(object);
      objects_[key] = trimmed(std::move(object));
    }
    version_ = listed.version;
    needs_list_ = false;
    advanced_.notify_all();
  }
  on_change_();
  return {};
}

void ObjectCache::apply(const std::string& type, Json object) {
  const std::shared_ptr<const Json> latest = trimmed(std::move(object));
  bool has_changed = type != "BOOKMARK";
  {
    const MutexLock lock(mutex_);
    if (type == "DELETED") {
      objects_.erase(key_of(*latest));
    } else if (has_changed) {
      const std::shared_ptr<const Json> earlier = std::exchange(objects_[key_of(*latest)], latest);
      has_changed = !earlier || !differs_only_in_version(*earlier, *latest);
    }
    version_ = std::max(version_, version_of(*latest));
    advanced_.notify_all();
  }
  if (has_changed) {
    on_change_();
  }
}

}  // namespace feedline::kubernetes
