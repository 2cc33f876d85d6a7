#include "metadata/folder_lister.h"

#include <algorithm>
#include <atomic>

#include "base/async_mutex.h"
#include "base/fiber.h"
#include "base/log.h"
#include "core/object.h"
#include "metadata/folder_attributes.h"
#include "metadata/listing_sorter.h"
#include "sources/escaped_names.h"

namespace feedline {
namespace {

/// Splitting costs requests for ranges that turn out empty, which a folder of two pages doesn't repay.
constexpr unsigned kPagesBeforeSplit = 2;

/// A listing that would be abandoned within this many entries isn't split, since its ranges would overshoot.
constexpr std::uint64_t kMinEntriesLeftToSplit = 16 * std::uint64_t{kPageSize};

/// The listing fails after this many pages, in case an object store sends empty pages for ever.
constexpr unsigned kMaxPages = 100'000;

struct NameRange {
  std::string first;
  std::string last;
};

/// The first and last name on a page, as keys with no slash at the end. Nothing unless the page is in order.
std::optional<NameRange> name_range_of(const ListPage& page) {
  if (!std::ranges::is_sorted(page.objects, {}, &ObjectInfo::key) || !std::ranges::is_sorted(page.folders)) {
    return std::nullopt;
  }
  std::vector<std::string> ends;
  if (!page.objects.empty()) {
    ends = {page.objects.front().key, page.objects.back().key};
  }
  if (!page.folders.empty()) {
    for (const std::string& folder : {page.folders.front(), page.folders.back()}) {
      ends.push_back(folder.substr(0, folder.size() - 1));
    }
  }
  return ends.empty() ? std::nullopt
                      : std::optional(NameRange{std::ranges::min(ends), std::ranges::max(ends)});
}

/// The characters that later names may have in place of `character`. Hexadecimal is the likeliest alphabet.
std::string_view successors(char character, bool among_letters) {
  const std::string_view digits = among_letters ? "0123456789abcdef" : "0123456789";
  for (const std::string_view alphabet : {digits, std::string_view("abcdefghijklmnopqrstuvwxyz"),
                                          std::string_view("ABCDEFGHIJKLMNOPQRSTUVWXYZ")}) {
    if (const std::size_t index = alphabet.find(character); index != std::string_view::npos) {
      return alphabet.substr(index + 1);
    }
  }
  return "";
}

/// Estimates where later names lie, in ascending order. If a page runs from img_00000 to img_00999, then
/// img_01, img_02 and so on are likely ten pages apart, and img_1, img_2 and so on a hundred.
std::vector<std::string> split_points(const NameRange& page_range, std::size_t start,
                                      const std::string& upper, std::size_t count) {
  const std::size_t shared =
      std::ranges::mismatch(page_range.first, page_range.last).in2 - page_range.last.begin();
  const std::string varying = page_range.last.substr(shared, 4) + page_range.first.substr(shared, 4);
  const bool among_letters = varying.find_first_of("abcdef") != std::string::npos;
  std::vector<std::string> points;
  for (std::size_t end = shared; end >= start + 2; --end) {
    for (const char next : successors(page_range.last[end - 2], among_letters)) {
      std::string point = page_range.last.substr(0, end - 2) + next;
      if (points.size() == count || (!upper.empty() && point >= upper)) {
        return points;
      }
      points.push_back(std::move(point));
    }
  }
  return points;
}

/// Adds the entries of the folder `prefix` that are on a page.
void add_entries(const ListPage& page, const std::string& prefix, ListingPage::Builder& builder) {
  for (const ObjectInfo& object : page.objects) {
    if (object.key.starts_with(prefix)) {
      builder.add_object(std::string_view(object.key).substr(prefix.size()), object);
    }
  }
  for (std::size_t index = 0; index < page.folders.size(); ++index) {
    const std::string_view folder = page.folders[index];
    if (folder.starts_with(prefix) && folder.size() > prefix.size()) {
      builder.add_folder(folder.substr(prefix.size(), folder.size() - prefix.size() - 1),
                         page.folder_details.empty() ? ObjectInfo() : page.folder_details[index]);
    }
  }
}

/// Lists one folder. It begins with one range of names, and hands parts of that to more fibers as pages
/// arrive.
class FolderLister {
 public:
  FolderLister(Source& source, const std::string& prefix, const FolderListOptions& options,
               const Cancel& cancel)
      : source_(source),
        prefix_(prefix),
        options_(options),
        cancel_([this, &cancel] { return has_stopped_ || cancel(); }),
        sorter_(prefix, options.files) {}

  Result<std::optional<Listing>> run() {
    run_range("", "");
    fibers_.join();
    FL_TRY(result_);
    if (has_stopped_) {
      return std::nullopt;
    }
    // The hidden object of a `part` folder is not among the names that it lists.
    const bool may_have_attributes = attributes_ || !part_folders_of(prefix_).empty();
    const ListingPage::Builder::Amend amend = may_have_attributes ? FL_TRY(stored_attributes()) : nullptr;
    return FL_TRY(sorter_.finish(amend));
  }

  [[nodiscard]] bool has_damaged_file() const { return sorter_.has_damaged_file(); }

 private:
  Result<ListingPage::Builder::Amend> stored_attributes() {
    Result<StoredAttributes> stored = read_attributes(source_, prefix_, attributes_, cancel_);
    if (!stored && is_temporary(stored.error())) {
      return std::unexpected(stored.error());
    }
    if (!stored) {
      log::warning("the modes and times in {} cannot be read: {}", printable(prefix_),
                   stored.error().message);
    }
    if (!stored || stored->version.empty()) {
      return nullptr;
    }
    return std::bind_front(apply_attributes, std::move(stored->attributes));
  }

  void run_range(const std::string& after, const std::string& upper) {
    Result<> result = list_range(after, upper);
    const std::scoped_lock lock(mutex_);
    --ranges_;
    if (!result && !has_stopped_.exchange(true)) {
      result_ = std::move(result);
    }
  }

  /// Ranges overlap by up to a page, and the sorter drops the repeats.
  Result<> list_range(const std::string& after, std::string upper) {
    ListRequest request{.prefix = prefix_, .start_after = after};
    bool in_order = source_.lists_in_bulk();
    std::string reached = after;
    for (unsigned pages = 1; pages <= kMaxPages; ++pages) {
      ListPage page = FL_TRY(source_.list(request, cancel_));
      const std::uint64_t entries = FL_TRY(add_page(page));
      const std::optional<NameRange> page_range = name_range_of(page);
      in_order = in_order && page_range && page_range->last >= reached;
      if (page.next_token.empty() || (page_range && !upper.empty() && page_range->last > upper)) {
        return {};
      }
      const std::uint64_t limit = options_.entry_limit();
      if (entries >= limit) {
        has_stopped_ = true;
        return {};
      }
      if (in_order) {
        reached = page_range->last;
        const bool should_split = pages >= kPagesBeforeSplit && limit - entries >= kMinEntriesLeftToSplit;
        upper = should_split ? split(*page_range, upper) : upper;
      }
      request.token = std::move(page.next_token);
    }
    return fail(ErrorKind::too_large, "the listing goes on past the limit of {} pages", kMaxPages);
  }

  /// Hands the later part of a range to other fibers, and returns the end of what is left.
  std::string split(const NameRange& page_range, std::string upper) {
    const std::scoped_lock lock(mutex_);
    std::vector<std::string> points =
        split_points(page_range, prefix_.size(), upper, options_.max_ranges - ranges_);
    while (!points.empty() &&
           fibers_.spawn([this, after = points.back(), upper] { run_range(after, upper); })) {
      ++ranges_;
      upper = std::move(points.back());
      points.pop_back();
    }
    return upper;
  }

  /// Returns how many entries all ranges have received.
  Result<std::uint64_t> add_page(const ListPage& page) {
    const std::scoped_lock lock(mutex_);
    add_entries(page, prefix_, sorter_.builder());
    const auto attributes = std::ranges::find(page.objects, attributes_key_, &ObjectInfo::key);
    if (attributes != page.objects.end() && (attributes->mode & kModeGiven) == 0 &&
        part_folders_of(prefix_).empty()) {
      attributes_ = *attributes;
    }
    entries_ += page.objects.size() + page.folders.size();
    if (entries_ > kMaxFolderEntries) {
      return fail(ErrorKind::too_large, "the folder has more than the limit of {} entries",
                  kMaxFolderEntries);
    }
    FL_TRY(sorter_.end_run_if_full());
    return std::uint64_t{entries_};
  }

  Source& source_;
  const std::string& prefix_;
  const std::string attributes_key_ = prefix_ + std::string(kAttributesName);
  const FolderListOptions& options_;
  const Cancel cancel_;
  std::atomic<bool> has_stopped_ = false;  // A range has failed, or the listing is abandoned.

  // While ranges run, mutex_ guards the fields that follow. It is held while a run is written to the disk.
  AsyncMutex mutex_;
  ListingSorter sorter_;
  std::optional<ObjectInfo> attributes_;
  Result<> result_;
  std::uint64_t entries_ = 0;
  std::size_t ranges_ = 1;
  FiberGroup fibers_;
};

}  // namespace

Result<std::optional<Listing>> list_folder(Source& source, const std::string& prefix,
                                           const FolderListOptions& options, const Cancel& cancel) {
  FolderLister lister(source, prefix, options, cancel);
  Result<std::optional<Listing>> listed = lister.run();
  if (!lister.has_damaged_file()) {
    return listed;
  }
  FolderListOptions in_memory = options;
  in_memory.files = nullptr;
  return FolderLister(source, prefix, in_memory, cancel).run();
}

Result<std::map<std::string, ListingPage>> list_siblings(Source& source, const std::string& first,
                                                         const Cancel& cancel) {
  const std::string parent(parent_prefix(first));
  const ListPage page = FL_TRY(source.list(
      {.prefix = parent, .recursive = true, .start_after = first.substr(0, first.size() - 1)}, cancel));
  std::map<std::string, ListingPage> listings;
  if (!std::ranges::is_sorted(page.objects, {}, &ObjectInfo::key) || !part_folders_of(parent).empty()) {
    return listings;
  }
  std::map<std::string, ListingPage::Builder, std::less<>> builders;
  for (const ObjectInfo& object : page.objects) {
    const std::string_view key = object.key;
    std::size_t start = key.starts_with(parent) && key >= first ? key.find('/', parent.size()) + 1 : 0;
    // A folder whose name is escaped has another prefix than its keys, and is listed by itself.
    for (std::size_t name = parent.size(); start > 0 && !needs_escape(key.substr(name, start - 1 - name));) {
      ListingPage::Builder& builder = builders[std::string(key.substr(0, start))];
      const std::size_t slash = key.find('/', start);
      if (slash == std::string_view::npos) {
        builder.add_object(key.substr(start), object);
      } else {
        builder.add_folder(key.substr(start, slash - start));
      }
      name = std::exchange(start, slash + 1);
    }
  }
  // A folder with stored attributes takes a second request, so it is listed by itself.
  for (const ObjectInfo& object : page.objects) {
    if (object.key.ends_with(kAttributesName)) {
      builders.erase(std::string(parent_prefix(object.key)));
    }
  }
  for (auto& [prefix, builder] : builders) {
    if (page.next_token.empty() || !page.objects.back().key.starts_with(prefix)) {
      listings.emplace(prefix, std::move(builder).finish(prefix));
    }
  }
  return listings;
}

Result<std::optional<ListingPage>> list_names_starting_with(Source& source, const std::string& prefix,
                                                            const std::string& start, unsigned limit,
                                                            const Cancel& cancel) {
  if (!source.lists_in_bulk() || has_escapes(prefix + start) || needs_escape(start)) {
    return std::nullopt;
  }
  const Result<ListPage> page = source.list({.prefix = prefix + start, .limit = limit}, cancel);
  // Some stores refuse a prefix that doesn't end in a slash, and so may an access policy.
  if (!page && is_temporary(page.error())) {
    return std::unexpected(page.error());
  }
  if (!page || !page->next_token.empty()) {
    return std::nullopt;
  }
  ListingPage::Builder builder;
  add_entries(*page, prefix, builder);
  return std::move(builder).finish(prefix);
}

}  // namespace feedline
