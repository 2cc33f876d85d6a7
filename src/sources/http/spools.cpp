#include "sources/http/spools.h"

#include <fcntl.h>

#include "base/digest.h"
#include "base/units.h"

namespace feedline {
namespace {

constexpr std::uint64_t kSpaceStep = kMiB;
constexpr std::uint64_t kSpoolPieceBytes = 256 * kKiB;
constexpr Duration kDownloadStallLimit = 30s;
constexpr Duration kKeptUnused = 30s;
constexpr Duration kTendInterval = 1s;
constexpr std::uint64_t kMaxSizes = 4096;

}  // namespace

Spool::Spool(Fd file, ReserveSpace reserve, Download download)
    : file_(std::move(file)),
      thread_([this, reserve = std::move(reserve), download = std::move(download)](
                  const std::stop_token& stop) { fill(reserve, download, stop); }) {}

void Spool::fill(const ReserveSpace& reserve, const Download& download, const std::stop_token& stop) {
  Digest digest(Digest::Kind::sha256);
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
    last_arrival_ = SteadyClock::now();
    const MutexLock lock(mutex_);
    size_ = size += bytes.size();
    grown_.notify_all();
    return {};
  };
  Result<> done = download(sink, [&] {
    return stop.stop_requested() || SteadyClock::now() - last_arrival() > kDownloadStallLimit;
  });
  if (!done && done.error().kind == ErrorKind::cancelled) {
    done = fail(ErrorKind::unavailable, "no bytes for {}", format_duration(kDownloadStallLimit));
  }
  const MutexLock lock(mutex_);
  outcome_ = done.transform([&] { return Whole{.size = size, .digest = to_hex(digest.finish())}; });
  grown_.notify_all();
}

Result<> Spool::read(const ReadRequest& request, const ByteSink& sink, const Cancel& cancel) {
  std::string piece;
  for (std::uint64_t done = 0; done < request.length; done += piece.size()) {
    piece.resize(std::min(kSpoolPieceBytes, request.length - done));
    const std::uint64_t end = request.offset + done + piece.size();
    MutexLock lock(mutex_);
    if (!wait_for(grown_, lock, cancel, [&] { return size_ >= end || outcome_; })) {
      return cancelled();
    }
    if (size_ > request.size || (outcome_ && FL_TRY(*outcome_).size != request.size)) {
      return fail(ErrorKind::stale, "the file has changed");
    }
    lock.unlock();
    FL_TRY(read_at(file_, piece, request.offset + done));
    FL_TRY(sink(piece));
  }
  return {};
}

Result<Spool::Whole> Spool::await_end(const Cancel& cancel) {
  MutexLock lock(mutex_);
  return wait_for(grown_, lock, cancel, [&] { return outcome_.has_value(); }) ? *outcome_ : cancelled();
}

bool Spool::has_failed() {
  const MutexLock lock(mutex_);
  return outcome_ && !*outcome_;
}

Duration Spool::age() {
  const MutexLock lock(mutex_);
  return outcome_ ? SteadyClock::now() - last_arrival() : 0s;
}

Spools::Spools(std::string folder, ReserveSpace reserve)
    : folder_(std::move(folder)),
      reserve_(std::move(reserve)),
      sizes_(kMaxSizes),
      ticker_(kTendInterval, [this] { drop_unused(); }) {}

Result<std::shared_ptr<Spool>> Spools::join(const std::string& name, const Spool::Download& download,
                                            Duration max_age) {
  const MutexLock lock(mutex_);
  const auto found = held_.find(name);
  std::shared_ptr<Spool> spool = found != held_.end() ? found->second.spool : nullptr;
  if (!spool || spool->has_failed() || spool->age() > max_age) {
    spool = std::make_shared<Spool>(FL_TRY(open_file(folder_, O_TMPFILE | O_RDWR)), reserve_, download);
  }
  held_[name] = {spool};
  return spool;
}

void Spools::add_name(const std::string& name, const std::shared_ptr<Spool>& spool) {
  const MutexLock lock(mutex_);
  held_[name] = {spool};
}

std::optional<std::uint64_t> Spools::known_size(const std::string& name) {
  const MutexLock lock(mutex_);
  const std::uint64_t* size = sizes_.find(name);
  return size != nullptr ? std::optional(*size) : std::nullopt;
}

void Spools::note_size(const std::string& name, std::uint64_t size) {
  const MutexLock lock(mutex_);
  sizes_.put(name, size);
}

Instant Spools::last_arrival() {
  const MutexLock lock(mutex_);
  Instant last;
  for (const auto& [name, held] : held_) {
    last = std::max(last, held.spool->last_arrival());
  }
  return last;
}

void Spools::drop_unused() {
  std::vector<std::shared_ptr<Spool>> dropped;  // Their threads are joined without the lock.
  const MutexLock lock(mutex_);
  std::erase_if(held_, [&](const auto& entry) {
    const Held& held = entry.second;
    const bool is_unused = SteadyClock::now() - held.used > kKeptUnused &&
                           (held.spool.use_count() == 1 || held.spool->age() > kKeptUnused);
    return (is_unused || held.spool->has_failed()) && dropped.emplace_back(held.spool);
  });
}

}  // namespace feedline
