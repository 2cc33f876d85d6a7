#include "sources/http/spool.h"

#include <fcntl.h>

#include "base/units.h"
#include "crypto/digest.h"

namespace feedline {
namespace {

constexpr std::uint64_t kSpaceStep = kMiB;
constexpr std::uint64_t kSpoolPieceBytes = 256 * kKiB;
constexpr Duration kDownloadStallTimeout = 30s;
constexpr Duration kUnusedSpoolLifetime = 30s;
constexpr Duration kDropUnusedInterval = 1s;
constexpr std::uint64_t kMaxSizes = 4096;

}  // namespace

Spool::Spool(Fd file, ReserveSpace reserve, Download download)
    : file_(std::move(file)),
      thread_([this, reserve = std::move(reserve), download = std::move(download)](
                  const std::stop_token& stop) { fill(reserve, download, stop); }) {}

void Spool::fill(const ReserveSpace& reserve, const Download& download, const std::stop_token& stop) {
  Digest digest(Digest::Algorithm::sha256);
  std::uint64_t size = 0;
  const ByteSink sink = [&](std::string_view bytes) -> Result<> {
    while (space_.size() * kSpaceStep < size + bytes.size()) {
      if (!space_.emplace_back(reserve(kSpaceStep))) {
        return fail(
            ErrorKind::failed,
            "the server sends the file only whole, and it does not fit the cache. Raise --cache-size");
      }
    }
    FL_TRY(write_at(file_, bytes, size));
    digest.add(bytes);
    last_progress_ = SteadyClock::now();
    const MutexLock lock(mutex_);
    size_ = size += bytes.size();
    grown_.notify_all();
    return {};
  };
  Result<> done = download(sink, [&] {
    return stop.stop_requested() || SteadyClock::now() - last_progress() > kDownloadStallTimeout;
  });
  if (failed_as(done, ErrorKind::cancelled)) {
    done = fail(ErrorKind::unavailable, "no bytes for {}", format_duration(kDownloadStallTimeout));
  }
  const MutexLock lock(mutex_);
  result_ = done.transform([&] { return SizeAndDigest{.size = size, .digest = to_hex(digest.finish())}; });
  grown_.notify_all();
}

Result<> Spool::read(const ReadRequest& request, const ByteSink& sink, const Cancel& cancel) {
  std::string piece;
  for (std::uint64_t done = 0; done < request.length; done += piece.size()) {
    piece.resize(std::min(kSpoolPieceBytes, request.length - done));
    const std::uint64_t end = request.offset + done + piece.size();
    MutexLock lock(mutex_);
    if (!wait_for(grown_, lock, cancel, [&] FL_REQUIRES(mutex_) { return size_ >= end || result_; })) {
      return cancelled();
    }
    if (size_ > request.size || (result_ && FL_TRY(*result_).size != request.size)) {
      return fail(ErrorKind::stale, "the file has changed");
    }
    lock.unlock();
    FL_TRY(read_at(file_, piece, request.offset + done));
    FL_TRY(sink(piece));
  }
  return {};
}

Result<Spool::SizeAndDigest> Spool::await_end(const Cancel& cancel) {
  MutexLock lock(mutex_);
  const auto has_ended = [&] FL_REQUIRES(mutex_) { return result_.has_value(); };
  return wait_for(grown_, lock, cancel, has_ended) ? *result_ : cancelled();
}

bool Spool::has_failed() {
  const MutexLock lock(mutex_);
  return result_ && !*result_;
}

Duration Spool::age() {
  const MutexLock lock(mutex_);
  return result_ ? SteadyClock::now() - last_progress() : 0s;
}

SpoolCache::SpoolCache(std::string folder, ReserveSpace reserve)
    : folder_(std::move(folder)),
      reserve_(std::move(reserve)),
      sizes_(kMaxSizes),
      sweeper_(kDropUnusedInterval, [this] { drop_unused(); }) {}

Result<std::shared_ptr<Spool>> SpoolCache::find_or_start(const std::string& name,
                                                         const Spool::Download& download, Duration max_age) {
  const MutexLock lock(mutex_);
  const auto found = spools_.find(name);
  std::shared_ptr<Spool> spool = found != spools_.end() ? found->second.spool : nullptr;
  if (!spool || spool->has_failed() || spool->age() > max_age) {
    spool = std::make_shared<Spool>(FL_TRY(open_file(folder_, O_TMPFILE | O_RDWR)), reserve_, download);
  }
  spools_[name] = {spool};
  return spool;
}

void SpoolCache::add_name(const std::string& name, const std::shared_ptr<Spool>& spool) {
  const MutexLock lock(mutex_);
  spools_[name] = {spool};
}

std::optional<std::uint64_t> SpoolCache::known_size(const std::string& name) {
  const MutexLock lock(mutex_);
  const std::uint64_t* size = sizes_.find(name);
  return size != nullptr ? std::optional(*size) : std::nullopt;
}

void SpoolCache::record_size(const std::string& name, std::uint64_t size) {
  const MutexLock lock(mutex_);
  sizes_.put(name, size);
}

Instant SpoolCache::last_progress() {
  const MutexLock lock(mutex_);
  Instant last;
  for (const auto& [name, cached] : spools_) {
    last = std::max(last, cached.spool->last_progress());
  }
  return last;
}

void SpoolCache::drop_unused() {
  std::vector<std::shared_ptr<Spool>> dropped;  // Their threads are joined without the lock.
  const MutexLock lock(mutex_);
  std::erase_if(spools_, [&](const auto& entry) {
    const CachedSpool& cached = entry.second;
    const bool is_unused = SteadyClock::now() - cached.used > kUnusedSpoolLifetime &&
                           (cached.spool.use_count() == 1 || cached.spool->age() > kUnusedSpoolLifetime);
    return (is_unused || cached.spool->has_failed()) && dropped.emplace_back(cached.spool);
  });
}

}  // namespace feedline
