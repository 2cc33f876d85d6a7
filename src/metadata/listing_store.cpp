#include "metadata/listing_store.h"

#include <algorithm>
#include <filesystem>

#include "base/packing.h"
#include "base/units.h"
#include "crypto/hash.h"
#include "metadata/listing_writer.h"

namespace feedline {
namespace {

constexpr std::uint32_t kCatalogFormat = 1;

// The first byte of a row's key says what the row is.
constexpr char kHeaderRow = 'S';
constexpr char kPieceRow = 'P';
constexpr char kFileRow = 'F';

/// A listing of up to this size, or about 400 entries, lies in the database and is read whole. A file would
/// cost more than it saves.
constexpr std::uint64_t kMaxBytesInRows = 32 * kKiB;

/// The largest piece. Only earlier releases stored listings that need several for their rows or their text.
constexpr std::uint64_t kPieceBytes = kMiB;

/// What a listing costs in the database beyond its entries.
constexpr std::uint64_t kRowOverheadBytes = 256;

constexpr std::uint64_t kLogShare = 8;
constexpr std::uint64_t kMaxLogBytes = 16 * kMiB;

// One of these follows the start of a header. A listing with neither comes from a release that left out
// objects whose names have to be escaped.
constexpr char kInRowsMark = '\x01';
constexpr char kInFileMark = '\x02';

struct HeaderStart {
  std::int64_t time;  // 0 once it has expired.
  std::uint64_t fingerprint;
  std::uint64_t row_bytes;  // These two are 0 for a listing in a file.
  std::uint64_t text_bytes;
};

struct FileReference {
  std::uint64_t number;
  std::uint64_t directory_offset;
  std::uint64_t directory_bytes;
  std::uint64_t directory_hash;
  Listing::Totals totals;
  std::uint64_t has_marker;
};

std::string piece_row(const std::string& key, std::uint64_t offset) {
  return kPieceRow + key + '\0' + pack(offset);
}

std::string file_row(std::uint64_t number) {
  return kFileRow + pack(number);
}

bool is_whole_in_file(const Listing& listing) {
  return listing.file() && listing.last_page().size() == 0;
}

}  // namespace

struct ListingStore::Header : HeaderStart {
  std::optional<FileReference> file;

  /// A listing that may be incomplete counts as expired, so it serves only in an outage.
  static std::optional<Header> decode(std::string_view value) {
    const std::optional<HeaderStart> start = unpack<HeaderStart>(value);
    if (!start) {
      return std::nullopt;
    }
    Header header{*start, std::nullopt};
    if (value.starts_with(kInFileMark)) {
      value.remove_prefix(1);
      header.file = unpack<FileReference>(value);
    } else if (!value.starts_with(kInRowsMark)) {
      header.time = 0;
    }
    return header;
  }

  [[nodiscard]] std::string encode() const {
    return file ? pack<HeaderStart>(*this) + kInFileMark + pack(*file)
                : pack<HeaderStart>(*this) + kInRowsMark;
  }

  [[nodiscard]] std::uint64_t disk_bytes() const {
    return (file ? file->totals.bytes : row_bytes + text_bytes) + kRowOverheadBytes;
  }
};

Result<std::unique_ptr<ListingStore>> ListingStore::open(Options options) {
  auto database = FL_TRY(Database::open({.path = options.path,
                                         .format = kCatalogFormat,
                                         .log_limit = std::min(options.disk_bytes / kLogShare, kMaxLogBytes),
                                         .large_values = true,
                                         .disk = options.disk}));
  return std::unique_ptr<ListingStore>(new ListingStore(std::move(options), std::move(database)));
}

ListingStore::ListingStore(Options options, std::unique_ptr<Database> database)
    : options_(std::move(options)),
      database_(std::move(database)),
      // While a listing is sorted, it takes twice its size.
      files_(std::make_shared<ListingFiles>(
          ListingFiles::Options{.folder = std::filesystem::path(options_.path).replace_extension("pages"),
                                .max_file_bytes = options_.disk_bytes / 2,
                                .make_room = std::bind_front(&ListingStore::make_room, this),
                                .disk = options_.disk})),
      recovery_([this](const std::stop_token& stop) {
        files_->recover(std::bind_front(&ListingStore::is_file_in_use, this),
                        [&] { return stop.stop_requested(); });
      }) {}

TimedListing ListingStore::load(const std::string& key) {
  const std::optional<Header> header = header_of(key);
  if (!header) {
    return {};
  }
  TimedListing listed{.listing = header->file ? load_from_file(*header) : load_from_rows(key, *header),
                      .time = WallTime(Duration(header->time))};
  if (!listed.listing) {
    erase(key);
    return {};
  }
  if (!header->file) {
    listed.listing = move_to_file(listed.listing);
    listed.listing = listed.listing->file() ? save(key, listed) : listed.listing;
  }
  return listed;
}

std::optional<ListingStore::Header> ListingStore::header_of(const std::string& key) {
  return database_->get(kHeaderRow + key).and_then(Header::decode);
}

std::shared_ptr<const Listing> ListingStore::load_from_rows(const std::string& key, const Header& header) {
  const auto read_pieces = [&](std::uint64_t start, std::uint64_t size) {
    std::string bytes;
    for (std::uint64_t done = 0; done < size && done == bytes.size(); done += kPieceBytes) {
      bytes += database_->get(piece_row(key, start + done)).value_or("");
    }
    return bytes;
  };
  std::optional<ListingPage> page =
      ListingPage::decode(read_pieces(0, header.row_bytes), read_pieces(header.row_bytes, header.text_bytes));
  if (!page || page->fingerprint() != header.fingerprint) {
    return nullptr;
  }
  return std::make_shared<const Listing>(*std::move(page));
}

std::shared_ptr<const Listing> ListingStore::load_from_file(const Header& header) {
  const FileReference& stored = *header.file;
  std::shared_ptr<ListingFile> file = files_->open(stored.number);
  const std::optional<std::string> bytes =
      file ? file->read(stored.directory_offset, stored.directory_bytes, stored.directory_hash)
           : std::nullopt;
  if (!bytes) {
    return nullptr;
  }
  std::string_view rest = *bytes;
  auto directory = unpack<Listing::PageLocation>(rest, rest.size() / sizeof(Listing::PageLocation));
  ListingPage last_page;
  if (stored.has_marker != 0) {
    last_page.add_marker();
  }
  return std::make_shared<const Listing>(stored.totals, std::move(file), *std::move(directory),
                                         std::move(last_page));
}

std::shared_ptr<const Listing> ListingStore::move_to_file(std::shared_ptr<const Listing> listing) {
  const std::uint64_t bytes = listing->totals().bytes;
  if (listing->file() || bytes <= kMaxBytesInRows || bytes > files_->max_file_bytes()) {
    return listing;
  }
  Listing written = write_pages(listing->last_page(), files_->create());
  return is_whole_in_file(written) ? std::make_shared<const Listing>(std::move(written)) : listing;
}

std::shared_ptr<const Listing> ListingStore::save(const std::string& key, const TimedListing& listed) {
  std::shared_ptr<const Listing> listing = move_to_file(listed.listing);
  const ListingPage& page = listing->last_page();
  const std::string_view directory = bytes_of(listing->directory());
  Header header{{.time = listed.time.time_since_epoch().count()}, std::nullopt};
  // The directory has the hash of each page.
  header.fingerprint = hash64(directory, page.fingerprint());
  if (!listing->file()) {
    header.fingerprint = page.fingerprint();
    header.row_bytes = page.row_bytes().size();
    header.text_bytes = page.text().size();
  }
  if (std::shared_ptr<const Listing> unchanged = renew(key, header, listing)) {
    return unchanged;
  }

  std::vector<Database::RowChange> rows;
  if (!database_->is_healthy()) {
    // The old listing is still erased.
  } else if (is_whole_in_file(*listing)) {
    if (const Result<std::uint64_t> offset = listing->file()->append(directory)) {
      header.file = FileReference{.number = listing->file()->number(),
                                  .directory_offset = *offset,
                                  .directory_bytes = directory.size(),
                                  .directory_hash = hash64(directory),
                                  .totals = listing->totals(),
                                  .has_marker = listing->has_marker() ? 1U : 0U};
      rows = {{kHeaderRow + key, header.encode()}, {file_row(header.file->number), key}};
      listing->file()->keep();
    }
  } else if (!listing->file() && page.bytes() <= std::min(kMaxBytesInRows, files_->max_file_bytes())) {
    make_room(page.bytes());
    rows = {{kHeaderRow + key, header.encode()}};
    if (header.row_bytes > 0) {
      rows.emplace_back(piece_row(key, 0), page.row_bytes());
    }
    if (header.text_bytes > 0) {
      rows.emplace_back(piece_row(key, header.row_bytes), page.text());
    }
  }
  replace(key, std::move(rows));
  return listing;
}

std::shared_ptr<const Listing> ListingStore::renew(const std::string& key, const Header& header,
                                                   const std::shared_ptr<const Listing>& listing) {
  const MutexLock lock(row_lock_of(key));
  std::optional<Header> old = header_of(key);
  if (!old || old->fingerprint != header.fingerprint) {
    return nullptr;
  }
  // The old file is kept, so that the new one is deleted before the kernel has written it to the disk.
  std::shared_ptr<const Listing> stored = old->file ? load_from_file(*old) : listing;
  if (stored) {
    old->time = header.time;
    database_->put(kHeaderRow + key, old->encode());
  }
  return stored;
}

void ListingStore::replace(const std::string& key, std::vector<Database::RowChange> changes) {
  const MutexLock lock(row_lock_of(key));
  const Header old = header_of(key).value_or(Header{});
  std::vector<Database::RowChange> all = {{kHeaderRow + key, std::nullopt}};
  for (const auto& [start, size] :
       {std::pair(0UL, old.row_bytes), std::pair(old.row_bytes, old.text_bytes)}) {
    for (std::uint64_t done = 0; done < std::min(size, 4 * kGiB); done += kPieceBytes) {
      all.emplace_back(piece_row(key, start + done), std::nullopt);
    }
  }
  if (old.file) {
    all.emplace_back(file_row(old.file->number), std::nullopt);
    files_->remove(old.file->number);
  }
  std::ranges::move(changes, std::back_inserter(all));
  database_->apply(std::move(all));
}

void ListingStore::erase(const std::string& key) {
  replace(key, {});
}

void ListingStore::erase_older(const std::string& key_prefix, WallTime time) {
  database_->for_each(kHeaderRow + key_prefix, [&](const std::string& row, const std::string& value) {
    if (Header::decode(value).value_or(Header{}).time < time.time_since_epoch().count()) {
      erase(row.substr(1));
    }
    return true;
  });
}

void ListingStore::for_each_unexpired(const std::string& key_prefix,
                                      const std::function<void(const std::string&)>& visit) {
  database_->for_each(kHeaderRow + key_prefix, [&](const std::string& row, const std::string& value) {
    if (Header::decode(value).value_or(Header{}).time != 0) {
      visit(row.substr(1));
    }
    return true;
  });
}

void ListingStore::expire(const std::string& key) {
  const MutexLock lock(row_lock_of(key));
  if (std::optional<Header> header = header_of(key)) {
    header->time = 0;
    database_->put(kHeaderRow + key, header->encode());
  }
}

bool ListingStore::make_room(std::uint64_t bytes) {
  const auto has_room = [&] { return disk_bytes() + bytes <= options_.disk_bytes; };
  if (has_room()) {
    return true;
  }
  const MutexLock lock(eviction_mutex_);
  if (!has_room()) {
    evict_oldest();
  }
  return has_room();
}

/// Evicts the older half of the listings, by size.
void ListingStore::evict_oldest() {
  std::vector<std::pair<std::int64_t, std::uint64_t>> sizes;
  std::uint64_t total = 0;
  database_->for_each({kHeaderRow}, [&](const std::string&, const std::string& value) {
    const Header header = Header::decode(value).value_or(Header{});
    total += sizes.emplace_back(header.time, header.disk_bytes()).second;
    return true;
  });
  std::ranges::sort(sizes);
  std::int64_t cutoff = 0;
  for (std::uint64_t index = 0, evicted = 0; index < sizes.size() && evicted <= total / 2; ++index) {
    cutoff = sizes[index].first;
    evicted += sizes[index].second;
  }
  database_->for_each({kHeaderRow}, [&](const std::string& row, const std::string& value) {
    if (const Header header = Header::decode(value).value_or(Header{}); header.time <= cutoff) {
      erase(row.substr(1));
      if (header.file) {
        options_.on_file_evicted(row.substr(1));
      }
    }
    return true;
  });
  if (database_->has_new_losses()) {
    erase_stray_rows();
  }
  database_->flush();
}

/// A piece or a file whose header was lost would otherwise take up space for ever.
void ListingStore::erase_stray_rows() {
  constexpr std::size_t kOffsetBytes = 1 + sizeof(std::uint64_t);
  const std::uint64_t losses = database_->losses();
  database_->for_each({kPieceRow}, [&](const std::string& row, const std::string&) {
    if (!database_->get(kHeaderRow + row.substr(1, row.size() - 1 - kOffsetBytes))) {
      database_->erase(row);
    }
    return true;
  });
  database_->for_each({kFileRow}, [&](const std::string& row, const std::string&) {
    if (const std::uint64_t number = unpack_whole<std::uint64_t>(row.substr(1)).value_or(0);
        !is_file_in_use(number)) {
      files_->remove(number);
      database_->erase(row);
    }
    return true;
  });
  database_->acknowledge_losses(losses);
}

bool ListingStore::is_file_in_use(std::uint64_t number) {
  const std::optional<std::string> key = database_->get(file_row(number));
  const std::optional<Header> header = key ? header_of(*key) : std::nullopt;
  return header && header->file && header->file->number == number;
}

Mutex& ListingStore::row_lock_of(const std::string& key) {
  return row_locks_[hash64(key) % kRowLocks];
}

}  // namespace feedline
