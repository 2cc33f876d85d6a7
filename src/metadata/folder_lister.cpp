#include "metadata/folder_lister.h"

#include <algorithm>
#include <atomic>

#include "base/log.h"
#include "base/mutex.h"
#include "base/thread_group.h"
#include "core/object.h"
#include "metadata/folder_attributes.h"
#include "sources/escaped_names.h"

namespace feedline {
namespace {

/// At 1,000 names a response, this many ranges keep two cores busy parsing.
constexpr std::size_t kMaxRanges = 32;

/// Splitting costs requests for ranges that turn out empty, which a folder of two pages doesn't repay.
constexpr unsigned kPagesBeforeSplit = 2;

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

/// Lists one folder. It begins with one range of names, and hands parts of that to more threads as pages
/// arrive.
class FolderLister {
 public:
  FolderLister(Source& source, const std::string& prefix, const std::function<void()>& on_multiple_pages,
               const Cancel& cancel)
      : source_(source),
        prefix_(prefix),
        on_multiple_pages_(on_multiple_pages),
        cancel_([this, &cancel] { return failed_ || cancel(); }) {}

  Result<Listing> run() {
    run_range("", "");
    threads_.join();
    const MutexLock lock(mutex_);
    FL_TRY(result_);
    // The hidden object of a `part` folder is not among the names that it lists.
    const bool may_have_attributes = attributes_ || !part_folders_of(prefix_).empty();
    const Listing::Builder::Amend amend = may_have_attributes ? FL_TRY(stored_attributes()) : nullptr;
    return std::move(builder_).finish(prefix_, amend);
  }

 private:
  Result<Listing::Builder::Amend> stored_attributes() FL_REQUIRES(mutex_) {
    const Result<StoredAttributes> stored = read_attributes(source_, prefix_, attributes_, cancel_);
    if (!stored && (is_outage(stored.error()) || stored.error().kind == ErrorKind::cancelled)) {
      return std::unexpected(stored.error());
    }
    if (!stored) {
      log::warning("the modes and times in {} cannot be read: {}", printable(prefix_),
                   stored.error().message);
    }
    if (!stored || stored->version.empty()) {
      return nullptr;
    }
    return [lines = stored->attributes](ListingEntry& entry) {
      const auto line = lines.find(entry.name);
      if (line != lines.end() && line->second.version == entry.version) {
        entry.mode = line->second.mode;
        entry.modified = (entry.mode & kTimeGiven) != 0 ? line->second.modified : entry.modified;
      }
      if (entry.kind == EntryKind::file && (entry.mode & kModeGiven) == 0) {
        entry.mode |= kModeGiven | kRegularFileMode;
      }
    };
  }

  void run_range(const std::string& after, const std::string& upper) {
    Result<> result = list_range(after, upper);
    const MutexLock lock(mutex_);
    --ranges_;
    if (!result && !failed_.exchange(true)) {
      result_ = std::move(result);
    }
  }

  /// Ranges overlap by up to a page, and the builder drops the repeats.
  Result<> list_range(const std::string& after, std::string upper) {
    ListRequest request{.prefix = prefix_, .start_after = after};
    bool in_order = source_.lists_in_bulk();
    std::string reached = after;
    for (unsigned pages = 1; pages <= kMaxPages; ++pages) {
      ListPage page = FL_TRY(source_.list(request, cancel_));
      FL_TRY(add_page(page));
      const std::optional<NameRange> page_range = name_range_of(page);
      in_order = in_order && page_range && page_range->last >= reached;
      if (page.next_token.empty() || (page_range && !upper.empty() && page_range->last > upper)) {
        return {};
      }
      on_multiple_pages_();
      if (in_order) {
        reached = page_range->last;
        upper = pages >= kPagesBeforeSplit ? split(*page_range, upper) : upper;
      }
      request.token = std::move(page.next_token);
    }
    return fail(ErrorKind::too_large, "the listing goes on past the limit of {} pages", kMaxPages);
  }

  /// Hands the later part of a range to other threads, and returns the end of what is left.
  std::string split(const NameRange& page_range, std::string upper) {
    const MutexLock lock(mutex_);
    std::vector<std::string> points = split_points(page_range, prefix_.size(), upper, kMaxRanges - ranges_);
    while (!points.empty() &&
           threads_.spawn([this, after = points.back(), upper] { run_range(after, upper); })) {
      ++ranges_;
      upper = std::move(points.back());
      points.pop_back();
    }
    return upper;
  }

  Result<> add_page(const ListPage& page) {
    const MutexLock lock(mutex_);
    for (const ObjectInfo& object : page.objects) {
      if (object.key.starts_with(prefix_)) {
        const std::string_view name = std::string_view(object.key).substr(prefix_.size());
        builder_.add_object(name, object);
        if (name == kAttributesName && (object.mode & kModeGiven) == 0 && part_folders_of(prefix_).empty()) {
          attributes_ = object;
        }
      }
    }
    for (std::size_t index = 0; index < page.folders.size(); ++index) {
      const std::string_view folder = page.folders[index];
      if (folder.starts_with(prefix_) && folder.size() > prefix_.size()) {
        builder_.add_folder(folder.substr(prefix_.size(), folder.size() - prefix_.size() - 1),
                            page.folder_details.empty() ? ObjectInfo() : page.folder_details[index]);
      }
    }
    if (builder_.size() > kMaxFolderEntries) {
      return fail(ErrorKind::too_large, "the folder has more than the limit of {} entries",
                  kMaxFolderEntries);
    }
    return {};
  }

  Source& source_;
  const std::string& prefix_;
  const std::function<void()>& on_multiple_pages_;
  const Cancel cancel_;
  std::atomic<bool> failed_ = false;

  Mutex mutex_;
  Listing::Builder builder_ FL_GUARDED_BY(mutex_);
  std::optional<ObjectInfo> attributes_ FL_GUARDED_BY(mutex_);
  Result<> result_ FL_GUARDED_BY(mutex_);
  std::size_t ranges_ FL_GUARDED_BY(mutex_) = 1;
  ThreadGroup threads_;
};

}  // namespace

Result<Listing> list_folder(Source& source, const std::string& prefix,
                            const std::function<void()>& on_multiple_pages, const Cancel& cancel) {
  return FolderLister(source, prefix, on_multiple_pages, cancel).run();
}

Result<std::map<std::string, Listing>> list_siblings(Source& source, const std::string& first,
                                                     const Cancel& cancel) {
  const std::string parent(parent_prefix(first));
  const ListPage page = FL_TRY(source.list(
      {.prefix = parent, .recursive = true, .start_after = first.substr(0, first.size() - 1)}, cancel));
  std::map<std::string, Listing> listings;
  if (!std::ranges::is_sorted(page.objects, {}, &ObjectInfo::key) || !part_folders_of(parent).empty()) {
    return listings;
  }
  std::map<std::string, Listing::Builder, std::less<>> builders;
  for (const ObjectInfo& object : page.objects) {
    const std::string_view key = object.key;
    std::size_t start = key.starts_with(parent) && key >= first ? key.find('/', parent.size()) + 1 : 0;
    // A folder whose name is escaped has another prefix than its keys, and is listed by itself.
    for (std::size_t name = parent.size(); start > 0 && !needs_escape(key.substr(name, start - 1 - name));) {
      Listing::Builder& builder = builders[std::string(key.substr(0, start))];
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

Result<std::optional<ListingEntry>> probe_entry(Source& source, const std::string& prefix,
                                                const std::string& name, const Cancel& cancel) {
  const std::optional<Escape> escape = escape_of(name);
  if (escape != Escape::file && escape != Escape::link) {
    const ListPage beneath = FL_TRY(source.list({.prefix = prefix + name + '/', .limit = 1}, cancel));
    if (!beneath.objects.empty() || !beneath.folders.empty() || !beneath.next_token.empty()) {
      return ListingEntry{.name = name, .kind = EntryKind::folder};
    }
  }
  for (const EntryKind kind : {EntryKind::file, EntryKind::link}) {
    if (escape == Escape::part || escape == (kind == EntryKind::link ? Escape::file : Escape::link)) {
      continue;
    }
    const std::string stored_name = name + std::string(kind == EntryKind::link ? kLinkSuffix : "");
    const Result<ObjectInfo> object = source.stat(prefix + stored_name, cancel);
    if (!failed_as(object, ErrorKind::not_found) && entry_for(stored_name, FL_TRY(object)).name == name) {
      return entry_for(stored_name, *object);
    }
  }
  return std::nullopt;
}

}  // namespace feedline
