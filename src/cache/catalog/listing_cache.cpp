#include "cache/catalog/listing_cache.h"

#include <algorithm>

#include "base/packing.h"
#include "base/units.h"

namespace feedline {
namespace {

constexpr std::uint32_t kCatalogFormat = 1;

// The first byte of a row's key says what the row is.
constexpr char kStampRow = 'S';
constexpr char kPieceRow = 'P';

/// A huge listing is stored in pieces, so that it is never copied whole.
constexpr std::uint64_t kPieceBytes = kMiB;

/// What a listing costs in memory beyond its entries: its key, twice, and the nodes that hold it.
constexpr std::uint64_t kListingOverheadBytes = 256;

constexpr std::uint64_t kLogShare = 8;
constexpr std::uint64_t kMaxLogBytes = 16 * kMiB;
constexpr std::size_t kMaxExpiries = 256;
constexpr std::uint64_t kMaxWrittenFolders = 10'000;

struct Stamp {
  std::int64_t time;  // 0 once it has expired.
  std::uint64_t fingerprint;
  std::uint64_t row_bytes;
  std::uint64_t text_bytes;
};

/// This follows the stamp of a listing that has all of its folder's objects. Earlier releases left out those
/// whose names have to be escaped.
constexpr std::string_view kCompleteMark = "\x01";

std::string encode_stamp(const Stamp& stamp) {
  return pack(stamp).append(kCompleteMark);
}

/// A listing that may be incomplete has expired, so it serves only in an outage.
std::optional<Stamp> decode_stamp(const std::optional<std::string>& value) {
  std::string_view rest = value ? std::string_view(*value) : "";
  std::optional<Stamp> stamp = unpack<Stamp>(rest);
  if (stamp && rest != kCompleteMark) {
    stamp->time = 0;
  }
  return stamp;
}

std::string keys_of(std::string_view origin, std::string_view prefix, ListingCache::Reach reach) {
  return format_text("{}/{}", origin, prefix).append(reach == ListingCache::Reach::folder ? 1 : 0, '\0');
}

std::string key_of(const Identity& identity, std::string_view prefix) {
  return keys_of(identity.origin, prefix, ListingCache::Reach::folder) + identity.principal;
}

std::string piece_row(const std::string& key, std::uint64_t offset) {
  return kPieceRow + key + '\0' + pack(offset);
}

}  // namespace

Result<std::unique_ptr<ListingCache>> ListingCache::open(const Options& options) {
  auto database = FL_TRY(Database::open({.path = options.path,
                                         .format = kCatalogFormat,
                                         .log_limit = std::min(options.disk_bytes / kLogShare, kMaxLogBytes),
                                         .large_values = true,
                                         .disk = options.disk}));
  return std::unique_ptr<ListingCache>(new ListingCache(options, std::move(database)));
}

ListingCache::ListingCache(const Options& options, std::unique_ptr<Database> database)
    : disk_limit_(options.disk_bytes),
      database_(std::move(database)),
      recent_(options.memory_bytes),
      writes_(kMaxWrittenFolders) {}

Listed ListingCache::find(const Identity& identity, std::string_view prefix, const void* viewer) {
  const std::string key = key_of(identity, prefix);
  Listed listed = find_stored(key);
  const MutexLock lock(mutex_);
  const Write* write = writes_.find(std::string_view(key).substr(0, key.size() - identity.principal.size()));
  if (write != nullptr) {
    const WallTime written = write->writer == viewer ? write->others_time : write->time;
    listed.time = listed.time <= written && written <= WallClock::now() ? WallTime() : listed.time;
  }
  return listed;
}

void ListingCache::note_write(std::string_view origin, std::string_view prefix, const void* writer) {
  std::string keys = keys_of(origin, prefix, Reach::folder);
  Write write{.time = WallClock::now(), .writer = writer};
  const MutexLock lock(mutex_);
  if (const Write* last = writes_.find(keys)) {
    write.others_time = last->writer == writer ? last->others_time : last->time;
  }
  writes_.put(std::move(keys), write);
}

WallTime ListingCache::last_change(std::string_view origin, std::string_view prefix) {
  const std::string keys = keys_of(origin, prefix, Reach::folder);
  const MutexLock lock(mutex_);
  const Write* write = writes_.find(keys);
  WallTime last = std::max(expiries_known_since_, write != nullptr ? write->time : WallTime());
  for (const Expiry& expiry : expiries_) {
    last = keys.starts_with(expiry.keys) ? std::max(last, expiry.time) : last;
  }
  return last;
}

Listed ListingCache::find_stored(const std::string& key) {
  const auto in_memory = [&] {
    const MutexLock lock(mutex_);
    const Listed* found = recent_.find(key);
    return found != nullptr ? *found : Listed();
  };
  Listed listed = in_memory();
  if (listed.listing || !database_->get(kStampRow + key)) {
    return listed;
  }
  const MutexLock disk_lock(disk_mutex_);
  listed = in_memory();
  if (!listed.listing) {
    listed = load(key);
  }
  if (listed.listing) {
    const MutexLock lock(mutex_);
    recent_.put(key, listed, listed.listing->memory_bytes() + kListingOverheadBytes);
  }
  return listed;
}

void ListingCache::put(const Identity& identity, std::string_view prefix, const Listed& listed) {
  const std::string key = key_of(identity, prefix);
  Listed kept = listed;
  const MutexLock disk_lock(disk_mutex_);
  {
    const MutexLock lock(mutex_);
    if (const Listed* old = recent_.find(key);
        old != nullptr && old->time > kept.time && old->time < WallClock::now()) {
      return;
    }
    if (covered_by_expiry(key, kept.time)) {
      kept.time = {};
    }
    recent_.put(key, kept, kept.listing->memory_bytes() + kListingOverheadBytes);
  }
  store(key, kept);
}

void ListingCache::erase(const Identity& identity, std::string_view prefix) {
  const std::string key = key_of(identity, prefix);
  const MutexLock disk_lock(disk_mutex_);
  drop(key);
  const MutexLock lock(mutex_);
  recent_.erase(key);
}

void ListingCache::expire(std::string_view origin, std::string_view prefix, Reach reach) {
  const std::string keys = keys_of(origin, prefix, reach);
  const MutexLock disk_lock(disk_mutex_);
  database_->for_each(kStampRow + keys, [&](const std::string& row, const std::string& value) {
    Stamp stamp = decode_stamp(value).value_or(Stamp{});
    stamp.time = 0;
    database_->put(row, encode_stamp(stamp));
    return true;
  });
  const MutexLock lock(mutex_);
  recent_.for_each(keys, [](Listed& listed) { listed.time = {}; });
  expiries_.push_back({.keys = keys, .time = WallClock::now()});
  if (expiries_.size() > kMaxExpiries) {
    expiries_known_since_ = expiries_.front().time;
    expiries_.pop_front();
  }
}

bool ListingCache::covered_by_expiry(std::string_view key, WallTime time) const {
  // An expiry that seems to lie ahead was made before the clock was set back.
  const WallTime now = WallClock::now();
  const auto applies = [&](WallTime expired) { return time <= expired && expired <= now; };
  return applies(expiries_known_since_) || std::ranges::any_of(expiries_, [&](const Expiry& expiry) {
           return applies(expiry.time) && key.starts_with(expiry.keys);
         });
}

Listed ListingCache::load(const std::string& key) {
  const auto stamp = decode_stamp(database_->get(kStampRow + key));
  if (!stamp) {
    return {};
  }
  const auto gather = [&](std::uint64_t start, std::uint64_t size) {
    std::string bytes;
    for (std::uint64_t done = 0; done < size && done == bytes.size(); done += kPieceBytes) {
      bytes += database_->get(piece_row(key, start + done)).value_or("");
    }
    return bytes;
  };
  std::optional<Listing> listing =
      Listing::decode(gather(0, stamp->row_bytes), gather(stamp->row_bytes, stamp->text_bytes));
  if (!listing || listing->fingerprint() != stamp->fingerprint) {
    drop(key);
    return {};
  }
  return {.listing = std::make_shared<const Listing>(*std::move(listing)),
          .time = WallTime(Duration(stamp->time))};
}

void ListingCache::store(const std::string& key, const Listed& listed) {
  const Listing& listing = *listed.listing;
  const Stamp stamp{.time = listed.time.time_since_epoch().count(),
                    .fingerprint = listing.fingerprint(),
                    .row_bytes = listing.row_bytes().size(),
                    .text_bytes = listing.text().size()};
  std::optional<Stamp> old = decode_stamp(database_->get(kStampRow + key));
  if (old && old->fingerprint == stamp.fingerprint) {
    old->time = stamp.time;
    database_->put(kStampRow + key, encode_stamp(*old));
    return;
  }
  if (old) {
    drop(key);
  }
  if (listing.memory_bytes() > disk_limit_ / 2 || !database_->is_healthy()) {
    return;
  }
  if (database_->disk_bytes() + listing.memory_bytes() > disk_limit_) {
    drop_oldest();
  }
  // The stamp goes first, so that a kill leaves no pieces that nothing names.
  database_->put(kStampRow + key, encode_stamp(stamp));
  const auto scatter = [&](std::uint64_t start, std::string_view bytes) {
    for (std::uint64_t done = 0; done < bytes.size(); done += kPieceBytes) {
      database_->put(piece_row(key, start + done), std::string(bytes.substr(done, kPieceBytes)));
    }
  };
  scatter(0, listing.row_bytes());
  scatter(stamp.row_bytes, listing.text());
}

void ListingCache::drop(const std::string& key) {
  const Stamp stamp = decode_stamp(database_->get(kStampRow + key)).value_or(Stamp{});
  std::vector<Database::Change> changes = {{kStampRow + key, std::nullopt}};
  for (const auto& [start, size] :
       {std::pair(0UL, stamp.row_bytes), std::pair(stamp.row_bytes, stamp.text_bytes)}) {
    for (std::uint64_t done = 0; done < std::min(size, 4 * kGiB); done += kPieceBytes) {
      changes.emplace_back(piece_row(key, start + done), std::nullopt);
    }
  }
  database_->apply(std::move(changes));
}

/// Drops the older half, by size.
void ListingCache::drop_oldest() {
  std::vector<std::pair<std::int64_t, std::uint64_t>> sizes;
  std::uint64_t total = 0;
  database_->for_each({kStampRow}, [&](const std::string&, const std::string& value) {
    const Stamp stamp = decode_stamp(value).value_or(Stamp{});
    total +=
        sizes.emplace_back(stamp.time, stamp.row_bytes + stamp.text_bytes + kListingOverheadBytes).second;
    return true;
  });
  std::ranges::sort(sizes);
  std::int64_t cutoff = 0;
  for (std::uint64_t index = 0, dropped = 0; index < sizes.size() && dropped <= total / 2; ++index) {
    cutoff = sizes[index].first;
    dropped += sizes[index].second;
  }
  database_->for_each({kStampRow}, [&](const std::string& row, const std::string& value) {
    if (decode_stamp(value).value_or(Stamp{}).time <= cutoff) {
      drop(row.substr(1));
    }
    return true;
  });
  if (database_->has_new_losses()) {
    drop_stray_pieces();
  }
  database_->flush();
}

/// A piece whose stamp was lost would take up its space for good.
void ListingCache::drop_stray_pieces() {
  constexpr std::size_t kOffsetBytes = 1 + sizeof(std::uint64_t);
  const std::uint64_t losses = database_->losses();
  database_->for_each({kPieceRow}, [&](const std::string& row, const std::string&) {
    if (!database_->get(kStampRow + row.substr(1, row.size() - 1 - kOffsetBytes))) {
      database_->erase(row);
    }
    return true;
  });
  database_->acknowledge_losses(losses);
}

}  // namespace feedline
