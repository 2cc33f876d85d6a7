#include "metadata/listing_cache.h"

#include <algorithm>

#include "base/packing.h"
#include "base/units.h"

namespace feedline {
namespace {

constexpr std::uint32_t kCatalogFormat = 1;

// The first byte of a row's key says what the row is.
constexpr char kHeaderRow = 'S';
constexpr char kPieceRow = 'P';

/// A huge listing is stored in pieces, so that it is never copied whole.
constexpr std::uint64_t kPieceBytes = kMiB;

/// What a listing costs in memory beyond its entries: its key, twice, and the nodes that hold it.
constexpr std::uint64_t kListingOverheadBytes = 256;

constexpr std::uint64_t kLogShare = 8;
constexpr std::uint64_t kMaxLogBytes = 16 * kMiB;
constexpr std::size_t kMaxExpiries = 256;
constexpr std::uint64_t kMaxWrittenFolders = 10'000;

struct ListingHeader {
  std::int64_t time;  // 0 once it has expired.
  std::uint64_t fingerprint;
  std::uint64_t row_bytes;
  std::uint64_t text_bytes;
};

/// Follows the header of a listing that has all of its folder's objects. Listings without it come from
/// releases that left out objects whose names have to be escaped.
constexpr std::string_view kCompleteMark = "\x01";

std::string encode_listing_header(const ListingHeader& header) {
  return pack(header).append(kCompleteMark);
}

/// A listing that may be incomplete counts as expired, so it serves only in an outage.
std::optional<ListingHeader> decode_listing_header(const std::optional<std::string>& value) {
  std::string_view rest = value ? std::string_view(*value) : "";
  std::optional<ListingHeader> header = unpack<ListingHeader>(rest);
  if (header && rest != kCompleteMark) {
    header->time = 0;
  }
  return header;
}

std::string listing_key_prefix(std::string_view origin, std::string_view prefix, ListingCache::Scope scope) {
  return format_text("{}/{}", origin, prefix).append(scope == ListingCache::Scope::folder ? 1 : 0, '\0');
}

std::string listing_key(const SourceIdentity& identity, std::string_view prefix) {
  return listing_key_prefix(identity.origin, prefix, ListingCache::Scope::folder) + identity.principal;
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
      clock_(*options.clock),
      database_(std::move(database)),
      in_memory_(options.memory_bytes),
      writes_(kMaxWrittenFolders) {}

TimedListing ListingCache::find(const SourceIdentity& identity, std::string_view prefix, const void* viewer) {
  const std::string key = listing_key(identity, prefix);
  TimedListing listed = find_stored(key);
  const MutexLock lock(mutex_);
  const LastWrite* write =
      writes_.find(std::string_view(key).substr(0, key.size() - identity.principal.size()));
  if (write != nullptr) {
    const WallTime written = write->writer == viewer ? write->others_time : write->time;
    listed.time = listed.time <= written && written <= clock_.wall_now() ? WallTime() : listed.time;
  }
  return listed;
}

void ListingCache::record_write(std::string_view origin, std::string_view prefix, const void* writer) {
  std::string key_prefix = listing_key_prefix(origin, prefix, Scope::folder);
  LastWrite write{.time = clock_.wall_now(), .writer = writer};
  const MutexLock lock(mutex_);
  if (const LastWrite* last = writes_.find(key_prefix)) {
    write.others_time = last->writer == writer ? last->others_time : last->time;
  }
  writes_.put(std::move(key_prefix), write);
}

WallTime ListingCache::last_change(std::string_view origin, std::string_view prefix) {
  const std::string key_prefix = listing_key_prefix(origin, prefix, Scope::folder);
  const MutexLock lock(mutex_);
  const LastWrite* write = writes_.find(key_prefix);
  WallTime last = std::max(expiries_known_since_, write != nullptr ? write->time : WallTime());
  for (const Expiry& expiry : expiries_) {
    last = key_prefix.starts_with(expiry.key_prefix) ? std::max(last, expiry.time) : last;
  }
  return last;
}

TimedListing ListingCache::find_stored(const std::string& key) {
  const auto find_in_memory = [&] {
    const MutexLock lock(mutex_);
    const TimedListing* found = in_memory_.find(key);
    return found != nullptr ? *found : TimedListing();
  };
  TimedListing listed = find_in_memory();
  if (listed.listing || !database_->get(kHeaderRow + key)) {
    return listed;
  }
  const MutexLock disk_lock(disk_mutex_);
  listed = find_in_memory();
  if (!listed.listing) {
    listed = load(key);
  }
  if (listed.listing) {
    const MutexLock lock(mutex_);
    in_memory_.put(key, listed, listed.listing->memory_bytes() + kListingOverheadBytes);
  }
  return listed;
}

void ListingCache::put(const SourceIdentity& identity, std::string_view prefix, const TimedListing& listed) {
  const std::string key = listing_key(identity, prefix);
  TimedListing stored = listed;
  const MutexLock disk_lock(disk_mutex_);
  {
    const MutexLock lock(mutex_);
    if (const TimedListing* old = in_memory_.find(key);
        old != nullptr && old->time > stored.time && old->time < clock_.wall_now()) {
      return;
    }
    if (covered_by_expiry(key, stored.time)) {
      stored.time = {};
    }
    in_memory_.put(key, stored, stored.listing->memory_bytes() + kListingOverheadBytes);
  }
  save(key, stored);
}

void ListingCache::erase(const SourceIdentity& identity, std::string_view prefix) {
  const std::string key = listing_key(identity, prefix);
  const MutexLock disk_lock(disk_mutex_);
  drop(key);
  const MutexLock lock(mutex_);
  in_memory_.erase(key);
}

void ListingCache::expire(std::string_view origin, std::string_view prefix, Scope scope) {
  const std::string key_prefix = listing_key_prefix(origin, prefix, scope);
  const MutexLock disk_lock(disk_mutex_);
  database_->for_each(kHeaderRow + key_prefix, [&](const std::string& row, const std::string& value) {
    ListingHeader header = decode_listing_header(value).value_or({});
    header.time = 0;
    database_->put(row, encode_listing_header(header));
    return true;
  });
  const MutexLock lock(mutex_);
  in_memory_.for_each(key_prefix, [](TimedListing& listed) { listed.time = {}; });
  expiries_.push_back({.key_prefix = key_prefix, .time = clock_.wall_now()});
  if (expiries_.size() > kMaxExpiries) {
    expiries_known_since_ = expiries_.front().time;
    expiries_.pop_front();
  }
}

bool ListingCache::covered_by_expiry(std::string_view key, WallTime time) const {
  // An expiry in the future was recorded before the clock was set back, and is ignored.
  const WallTime now = clock_.wall_now();
  const auto applies = [&](WallTime expired) { return time <= expired && expired <= now; };
  return applies(expiries_known_since_) || std::ranges::any_of(expiries_, [&](const Expiry& expiry) {
           return applies(expiry.time) && key.starts_with(expiry.key_prefix);
         });
}

TimedListing ListingCache::load(const std::string& key) {
  const auto header = decode_listing_header(database_->get(kHeaderRow + key));
  if (!header) {
    return {};
  }
  const auto read_pieces = [&](std::uint64_t start, std::uint64_t size) {
    std::string bytes;
    for (std::uint64_t done = 0; done < size && done == bytes.size(); done += kPieceBytes) {
      bytes += database_->get(piece_row(key, start + done)).value_or("");
    }
    return bytes;
  };
  std::optional<Listing> listing =
      Listing::decode(read_pieces(0, header->row_bytes), read_pieces(header->row_bytes, header->text_bytes));
  if (!listing || listing->fingerprint() != header->fingerprint) {
    drop(key);
    return {};
  }
  return {.listing = std::make_shared<const Listing>(*std::move(listing)),
          .time = WallTime(Duration(header->time))};
}

void ListingCache::save(const std::string& key, const TimedListing& listed) {
  const Listing& listing = *listed.listing;
  const ListingHeader header{.time = listed.time.time_since_epoch().count(),
                             .fingerprint = listing.fingerprint(),
                             .row_bytes = listing.row_bytes().size(),
                             .text_bytes = listing.text().size()};
  std::optional<ListingHeader> old = decode_listing_header(database_->get(kHeaderRow + key));
  if (old && old->fingerprint == header.fingerprint) {
    old->time = header.time;
    database_->put(kHeaderRow + key, encode_listing_header(*old));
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
  // The header is written first, so that a crash leaves no pieces without one.
  database_->put(kHeaderRow + key, encode_listing_header(header));
  const auto write_pieces = [&](std::uint64_t start, std::string_view bytes) {
    for (std::uint64_t done = 0; done < bytes.size(); done += kPieceBytes) {
      database_->put(piece_row(key, start + done), std::string(bytes.substr(done, kPieceBytes)));
    }
  };
  write_pieces(0, listing.row_bytes());
  write_pieces(header.row_bytes, listing.text());
}

void ListingCache::drop(const std::string& key) {
  const ListingHeader header = decode_listing_header(database_->get(kHeaderRow + key)).value_or({});
  std::vector<Database::RowChange> changes = {{kHeaderRow + key, std::nullopt}};
  for (const auto& [start, size] :
       {std::pair(0UL, header.row_bytes), std::pair(header.row_bytes, header.text_bytes)}) {
    for (std::uint64_t done = 0; done < std::min(size, 4 * kGiB); done += kPieceBytes) {
      changes.emplace_back(piece_row(key, start + done), std::nullopt);
    }
  }
  database_->apply(std::move(changes));
}

/// Drops the older half of the listings, by size.
void ListingCache::drop_oldest() {
  std::vector<std::pair<std::int64_t, std::uint64_t>> sizes;
  std::uint64_t total = 0;
  database_->for_each({kHeaderRow}, [&](const std::string&, const std::string& value) {
    const ListingHeader header = decode_listing_header(value).value_or({});
    total +=
        sizes.emplace_back(header.time, header.row_bytes + header.text_bytes + kListingOverheadBytes).second;
    return true;
  });
  std::ranges::sort(sizes);
  std::int64_t cutoff = 0;
  for (std::uint64_t index = 0, dropped = 0; index < sizes.size() && dropped <= total / 2; ++index) {
    cutoff = sizes[index].first;
    dropped += sizes[index].second;
  }
  const auto drop_if_old = [&](const std::string& row, const std::string& value) FL_REQUIRES(disk_mutex_) {
    if (decode_listing_header(value).value_or({}).time <= cutoff) {
      drop(row.substr(1));
    }
    return true;
  };
  database_->for_each({kHeaderRow}, drop_if_old);
  if (database_->has_new_losses()) {
    drop_stray_pieces();
  }
  database_->flush();
}

/// A piece whose header was lost would otherwise take up space for ever.
void ListingCache::drop_stray_pieces() {
  constexpr std::size_t kOffsetBytes = 1 + sizeof(std::uint64_t);
  const std::uint64_t losses = database_->losses();
  database_->for_each({kPieceRow}, [&](const std::string& row, const std::string&) {
    if (!database_->get(kHeaderRow + row.substr(1, row.size() - 1 - kOffsetBytes))) {
      database_->erase(row);
    }
    return true;
  });
  database_->acknowledge_losses(losses);
}

}  // namespace feedline
