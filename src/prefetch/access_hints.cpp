#include "prefetch/access_hints.h"

#include "base/random.h"

namespace feedline {
namespace {

/// Each read is shown to each hint. A large node has 8 to 16 ranks, with a few loaders each.
constexpr std::size_t kMaxHints = 256;

constexpr std::size_t kMaxListedPaths = 200'000;

/// Enough for a loader with many workers and large batches, which reads at several positions at once.
constexpr std::size_t kMaxListedPathsAhead = 8192;

/// Long enough for a validation run or a checkpoint.
constexpr Duration kReaderIdleTimeout = 1h;

}  // namespace

Result<AccessHints::OpenedHint> AccessHints::open(std::uint64_t id, const AccessHint::Context& context,
                                                  AccessHint::Kind kind) {
  const MutexLock lock(mutex_);
  for (KnownHint& known : hints_) {
    if (known.id == id && known.hint->belongs_to(context.fetcher)) {
      known.opened = clock_.now();
      return OpenedHint{.hint = known.hint};
    }
  }
  if (hints_.size() >= kMaxHints) {
    return fail(ErrorKind::too_large, "this machine has the limit of {} access hints already", kMaxHints);
  }
  hints_.emplace_back(id, std::make_shared<AccessHint>(context, kind, active_hints_), clock_.now());
  has_any_ = true;
  return OpenedHint{.hint = hints_.back().hint, .is_new = true};
}

Result<> AccessHints::prefetch_list(const AccessHint::Context& context, std::span<const std::string> paths,
                                    const Cancel& cancel) {
  if (paths.size() > kMaxListedPaths) {
    return fail(ErrorKind::too_large, "the list has more than the limit of {} paths. Give it in parts",
                kMaxListedPaths);
  }
  const std::uint64_t id = random_id();
  std::size_t added = 0;
  std::uint64_t reads_seen = 0;
  Instant last_read = clock_.now();
  Result<> result;
  while (clock_.now() - last_read <= kReaderIdleTimeout) {
    const std::shared_ptr<AccessHint> hint = FL_TRY(open(id, context, AccessHint::Kind::list)).hint;
    const std::optional<std::uint64_t> first = hint->first_position();
    if (!first && added == paths.size()) {
      break;
    }
    std::vector<HintedRead> reads;
    for (const std::size_t end = std::min(first.value_or(added) + kMaxListedPathsAhead, paths.size());
         added < end; ++added) {
      // The rest of a larger file is left to readahead.
      reads.push_back(
          {.path = paths[added], .range = {.length = kChunksPerGroup * kChunkBytes}, .position = added});
    }
    hint->add(std::move(reads));
    hint->pass(0);
    if (std::exchange(reads_seen, hint->reads_seen()) != reads_seen) {
      last_read = clock_.now();
    }
    if (!sleep_for(kCancelPoll, cancel)) {
      result = cancelled();
      break;
    }
  }
  close_if([&](const KnownHint& known) { return known.id == id; });
  return result;
}

AccessHint::Coverage AccessHints::record_read(const Object& object, ByteRange range) {
  AccessHint::Coverage coverage = AccessHint::Coverage::none;
  if (has_any_) {
    const MutexLock lock(mutex_);
    for (const KnownHint& known : hints_) {
      coverage = std::max(coverage, known.hint->record_read(object, range));
    }
  }
  return coverage;
}

void AccessHints::close_all_of(const Fetcher& fetcher) {
  close_if([&](const KnownHint& known) { return known.hint->belongs_to(fetcher); });
}

void AccessHints::close_expired() {
  close_if([now = clock_.now()](const KnownHint& known) { return now - known.opened > kLifetime; });
}

void AccessHints::close_if(const std::function<bool(const KnownHint&)>& is_closed) {
  const MutexLock lock(mutex_);
  std::erase_if(hints_, [&](const KnownHint& known) {
    const bool closes = is_closed(known);
    if (closes) {
      known.hint->close();
    }
    return closes;
  });
  has_any_ = !hints_.empty();
}

}  // namespace feedline
