#include "objects/object_keys.h"

#include <map>
#include <numeric>

#include "base/packing.h"
#include "sources/escaped_names.h"

namespace feedline::objects {
namespace {

/// Limits the sorted listings that are cached for the next page. The last one stays, whatever its size.
constexpr std::uint64_t kMaxSortedBytes = 64 * kMiB;
constexpr std::uint64_t kMinCachedEntries = 256;

std::string_view suffix_of(EntryKind kind) {
  if (kind == EntryKind::link) {
    return kLinkSuffix;
  }
  return kind == EntryKind::folder ? "/" : "";
}

std::string path_at(const ListingPage& listing, std::size_t index) {
  return std::string(listing.name_at(index)).append(suffix_of(listing.kind_at(index)));
}

/// A name too long for a file system is split, and its first part shows as a `part` folder. That is no folder
/// among the keys.
bool is_part_folder(const ListingPage& listing, std::size_t index) {
  return listing.kind_at(index) == EntryKind::folder && escape_of(listing.name_at(index)) == Escape::part;
}

bool precedes(const ListingPage& listing, std::size_t left, std::size_t right) {
  const std::string_view first = listing.name_at(left);
  const std::string_view second = listing.name_at(right);
  const std::size_t shared = std::min(first.size(), second.size());
  const int order =
      escape_of(first) || escape_of(second) ? 0 : first.substr(0, shared).compare(second.substr(0, shared));
  return order != 0 ? order < 0 : key_of_path(path_at(listing, left)) < key_of_path(path_at(listing, right));
}

ObjectInfo marker(std::string key) {
  return {.key = std::move(key), .version = to_hex(md5(""))};
}

ObjectInfo info_of(std::string key, const ListingEntry& entry) {
  return {.key = std::move(key), .version = entry.version, .size = entry.size, .modified = entry.modified};
}

Result<std::optional<ListingEntry>> entry_at(View& view, std::string_view path, const Cancel& cancel) {
  const std::string parent(parent_prefix(path));
  const std::string name(trim(path.substr(parent.size()), "/"));
  return FL_TRY(view.catalog().look_up(view.root() + parent, name, cancel)).entry;
}

/// Whether each escaped folder in the path `folder` is listed by its parent. The source is never asked about
/// any other, since it might take "a/../" or "a//" for a different folder.
Result<bool> is_reachable(View& view, std::string_view folder, const Cancel& cancel) {
  for (std::size_t start = 0; start < folder.size();) {
    const std::size_t end = folder.find('/', start) + 1;
    if (escape_of(folder.substr(start)) &&
        FL_TRY(entry_at(view, folder.substr(0, end), cancel)).value_or({}).kind != EntryKind::folder) {
      return false;
    }
    start = end;
  }
  return true;
}

/// An empty folder shows as a marker object, whatever the reason that it exists.
Result<bool> shows_marker(View& view, const std::string& folder, const Listing& listing,
                          const Cancel& cancel) {
  if (folder.empty() || listing.has_marker() || listing.size() > 0) {
    return !folder.empty() && listing.has_marker();
  }
  return FL_TRY(entry_at(view, folder, cancel)).value_or({}).kind == EntryKind::folder;
}

/// The file or the link that has the key `stem` and the suffix of its kind.
Result<std::optional<ObjectInfo>> find_object(View& view, std::string_view stem, EntryKind kind,
                                              const Cancel& cancel) {
  const Escape on_clash = kind == EntryKind::link ? Escape::link : Escape::file;
  for (const Escape escape : {stem.ends_with('/') ? on_clash : Escape::name, on_clash}) {
    const std::string path = path_of_key(stem, escape);
    if (!FL_TRY(is_reachable(view, parent_prefix(path), cancel))) {
      break;
    }
    const std::optional<ListingEntry> entry = FL_TRY(entry_at(view, path, cancel));
    if (!entry) {
      break;
    }
    if (entry->kind == kind) {
      return info_of(path + std::string(suffix_of(kind)), *entry);
    }
  }
  return std::nullopt;
}

}  // namespace

/// Walks the folders beneath the prefix in key order, until one page is full.
class ObjectKeys::PageBuilder {
 public:
  PageBuilder(ObjectKeys& keys, View& view, const KeyQuery& query, const Cancel& cancel)
      : keys_(keys), view_(view), query_(query), cancel_(cancel) {}

  Result<KeyPage> run() {
    const std::string folder = path_of_key(query_.prefix.substr(0, query_.prefix.rfind('/') + 1));
    if (query_.limit > 0 && FL_TRY(is_reachable(view_, folder, cancel_))) {
      FL_TRY(visit(folder));
    }
    return std::move(page_);
  }

 private:
  struct Child {
    std::string path;
    ListingEntry entry;
    bool is_part_folder = false;
  };

  /// By key. The names in a `part` folder can sort among those of its siblings, so children are merged here
  /// before they are added to the page.
  using PendingChildren = std::multimap<std::string, Child>;

  Result<TimedListing> list(const std::string& folder) {
    const std::string prefix = view_.root() + folder;
    return query_.delimiter == "/" ? view_.catalog().list(prefix, cancel_)
                                   : view_.walker().visit(prefix, cancel_);
  }

  Result<> visit(const std::string& folder) {
    const TimedListing listed = FL_TRY(list(folder));
    if (const std::string key = key_of_path(folder);
        key.starts_with(query_.prefix) && key > query_.after &&
        FL_TRY(shows_marker(view_, folder, *listed.listing, cancel_))) {
      add(marker(key));
    }
    const SortOrder order = FL_TRY(keys_.order_of(view_, view_.root() + folder, listed, cancel_));
    const ListingPage& listing = order->entries;
    const auto is_before = [&](std::uint32_t index) {
      return is_before_page(key_of_path(folder + path_at(listing, index)), listing.kind_at(index));
    };
    // A `part` folder that sorts before the page can still hold keys of it.
    auto next = order->has_part_folders ? order->sorted.begin()
                                        : std::ranges::partition_point(order->sorted, is_before);
    PendingChildren pending;
    for (; next != order->sorted.end() && page_.last.empty(); ++next) {
      const std::string key = enqueue(folder, listing, *next, pending);
      if (key > query_.prefix && !key.starts_with(query_.prefix)) {
        break;
      }
      while (!pending.empty() && pending.begin()->first <= key && page_.last.empty()) {
        FL_TRY(take_first(pending));
      }
    }
    while (!pending.empty() && page_.last.empty()) {
      FL_TRY(take_first(pending));
    }
    return {};
  }

  /// Returns the entry's key.
  static std::string enqueue(const std::string& folder, const ListingPage& listing, std::size_t index,
                             PendingChildren& pending) {
    Child child{.path = folder + path_at(listing, index),
                .entry = listing.at(index),
                .is_part_folder = is_part_folder(listing, index)};
    std::string key = key_of_path(child.path);
    pending.emplace(key, std::move(child));
    return key;
  }

  Result<> take_first(PendingChildren& pending) {
    const auto first = pending.extract(pending.begin());
    const std::string& key = first.key();
    const Child& child = first.mapped();
    if (is_before_page(key, child.entry.kind) ||
        !(key.starts_with(query_.prefix) || (child.is_part_folder && query_.prefix.starts_with(key)))) {
      return {};
    }
    if (child.is_part_folder) {
      const ListingPage entries =
          FL_TRY(view_.catalog().read_all(view_.root() + child.path, FL_TRY(list(child.path)), cancel_));
      for (std::size_t index = 0; index < entries.size(); ++index) {
        enqueue(child.path, entries, index, pending);
      }
    } else if (child.entry.kind == EntryKind::folder && common_prefix_of(key).empty()) {
      FL_TRY(visit(child.path));
    } else {
      add(info_of(key, child.entry));
    }
    return {};
  }

  /// Whether the entry with this key, and all that it holds, comes before the page.
  [[nodiscard]] bool is_before_page(const std::string& key, EntryKind kind) const {
    const auto leads_to = [&](const std::string& other) {
      return kind == EntryKind::folder && other.starts_with(key);
    };
    return (key < query_.prefix && !leads_to(query_.prefix)) ||
           (key <= query_.after && !leads_to(query_.after));
  }

  [[nodiscard]] std::string common_prefix_of(const std::string& key) const {
    const std::size_t found =
        query_.delimiter.empty() ? std::string::npos : key.find(query_.delimiter, query_.prefix.size());
    return found == std::string::npos ? "" : key.substr(0, found + query_.delimiter.size());
  }

  void add(ObjectInfo object) {
    const std::string common_prefix = common_prefix_of(object.key);
    if (!common_prefix.empty() && common_prefix == last_) {
      return;
    }
    if (page_.objects.size() + page_.common_prefixes.size() == query_.limit) {
      page_.last = last_;
    } else if (common_prefix.empty()) {
      last_ = page_.objects.emplace_back(std::move(object)).key;
    } else {
      last_ = page_.common_prefixes.emplace_back(common_prefix);
    }
  }

  ObjectKeys& keys_;
  View& view_;
  const KeyQuery& query_;
  const Cancel& cancel_;
  KeyPage page_;
  std::string last_ = query_.after;
};

ObjectKeys::ObjectKeys() : cached_orders_(kMaxSortedBytes) {}

Result<ObjectInfo> ObjectKeys::find(View& view, const std::string& key, const Cancel& cancel) {
  if (const std::string folder = path_of_key(key);
      key.ends_with('/') && FL_TRY(is_reachable(view, folder, cancel))) {
    const TimedListing listed = FL_TRY(view.catalog().list(view.root() + folder, cancel));
    if (FL_TRY(shows_marker(view, folder, *listed.listing, cancel))) {
      return marker(folder);
    }
  }
  for (const EntryKind kind : {EntryKind::file, EntryKind::link}) {
    if (key.size() > suffix_of(kind).size() && key.ends_with(suffix_of(kind))) {
      const std::string_view stem = std::string_view(key).substr(0, key.size() - suffix_of(kind).size());
      if (std::optional<ObjectInfo> object = FL_TRY(find_object(view, stem, kind, cancel))) {
        return *std::move(object);
      }
    }
  }
  return fail(ErrorKind::not_found, "there is no such key");
}

Result<ObjectInfo> ObjectKeys::refresh(View& view, const ObjectInfo& listed, const Cancel& cancel) {
  const std::string full_path = view.root() + listed.key;
  Result<ObjectInfo> current = view.source().stat(full_path, cancel);
  if (!current && current.error().kind != ErrorKind::not_found) {
    return current;
  }
  if (listed.key.ends_with('/')) {
    ObjectInfo folder = marker(listed.key);
    folder.metadata = current.value_or({}).metadata;
    return folder;
  }
  if (!current || current->version != listed.version) {
    expire_listing_of(view, full_path);
  }
  if (current) {
    current->key = listed.key;
  }
  return current;
}

Result<KeyPage> ObjectKeys::list(View& view, const KeyQuery& query, const Cancel& cancel) {
  return PageBuilder(*this, view, query, cancel).run();
}

Result<ObjectKeys::SortOrder> ObjectKeys::order_of(View& view, const std::string& prefix,
                                                   const TimedListing& listed, const Cancel& cancel) {
  const std::shared_ptr<const Listing>& listing = listed.listing;
  const std::string address = pack(reinterpret_cast<std::uintptr_t>(listing.get()));
  if (const MutexLock lock(mutex_); const CachedOrder* known = cached_orders_.find(address)) {
    if (known->listing.lock() == listing) {
      return known->order;
    }
  }
  auto order = std::make_shared<SortedListing>();
  order->entries = FL_TRY(view.catalog().read_all(prefix, listed, cancel));
  const ListingPage& entries = order->entries;
  std::vector<std::uint32_t>& sorted = order->sorted;
  sorted.resize(entries.size());
  std::ranges::iota(sorted, 0);
  std::ranges::sort(sorted,
                    [&](std::uint32_t left, std::uint32_t right) { return precedes(entries, left, right); });
  order->has_part_folders =
      std::ranges::any_of(sorted, [&](std::uint32_t index) { return is_part_folder(entries, index); });
  if (sorted.size() >= kMinCachedEntries) {
    const MutexLock lock(mutex_);
    cached_orders_.put(address, {.listing = listing, .order = order}, entries.bytes());
  }
  return order;
}

}  // namespace feedline::objects
