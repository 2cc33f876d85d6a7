#include "metadata/listing_sorter.h"

#include <algorithm>
#include <queue>

#include "base/fiber.h"
#include "metadata/listing_writer.h"
#include "sources/escaped_names.h"

namespace feedline {
namespace {

Result<> check_entries_in_memory(std::size_t entries) {
  if (entries > kMaxEntriesInMemory) {
    return fail(ErrorKind::too_large,
                "the folder has more than {} entries, and the cache's disk has no room for its listing",
                kMaxEntriesInMemory);
  }
  return {};
}

/// The next entry of one run.
struct RunHead {
  std::uint64_t position;
  Listing::Cursor* cursor;

  bool operator>(const RunHead& other) const {
    if (position != other.position) {
      return position > other.position;
    }
    return std::pair(cursor->name(), rank_in_clash(cursor->kind())) >
           std::pair(other.cursor->name(), rank_in_clash(other.cursor->kind()));
  }
};

/// Calls `visit` with a cursor at each entry of all runs, by position, name and rank.
template <class Visit>
Result<> for_each_in_order(const std::vector<Listing>& runs, Visit visit) {
  std::vector<Listing::Cursor> cursors(runs.begin(), runs.end());
  std::priority_queue<RunHead, std::vector<RunHead>, std::greater<>> heads;
  const auto advance = [&](Listing::Cursor& cursor) -> Result<> {
    if (FL_TRY(cursor.advance())) {
      heads.push({.position = cursor.position(), .cursor = &cursor});
    }
    return {};
  };
  for (Listing::Cursor& cursor : cursors) {
    FL_TRY(advance(cursor));
  }
  while (!heads.empty()) {
    Listing::Cursor& cursor = *heads.top().cursor;
    heads.pop();
    FL_TRY(visit(cursor));
    FL_TRY(advance(cursor));
  }
  return {};
}

}  // namespace

// In a `part` folder every name is escaped, and the builder resolves escaped names only all at once.
ListingSorter::ListingSorter(std::string prefix, ListingFiles* files, std::size_t run_entries)
    : prefix_(std::move(prefix)),
      files_(files),
      run_entries_(run_entries),
      can_write_runs_(files != nullptr && part_folders_of(prefix_).empty()) {}

Result<> ListingSorter::end_run_if_full() {
  if (can_write_runs_ && builder_.size() - entries_to_escape_ >= run_entries_) {
    const BlockingCall sorting;
    run_file_ = run_file_ ? run_file_ : files_->create();
    const Listing& run = runs_.emplace_back(write_pages(builder_.take_sorted_run(), run_file_));
    can_write_runs_ = run.last_page().size() == 0;
    entries_to_escape_ = builder_.size();
  }
  return check_entries_in_memory(builder_.size());
}

Result<Listing> ListingSorter::finish(const ListingPage::Builder::Amend& amend) {
  if (runs_.empty()) {
    return Listing(std::move(builder_).finish(prefix_, amend));
  }
  const BlockingCall merging;
  run_file_.reset();
  runs_.emplace_back(std::move(builder_).finish(prefix_));
  ListingPage::Builder losers;
  Listing merged = FL_TRY(merge_runs(amend, losers));
  if (losers.size() == 0) {
    return merged;
  }
  // The losers' escaped names have other positions, so they take a second pass, in which none can clash.
  runs_.push_back(std::move(merged));
  runs_.emplace_back(std::exchange(losers, {}).finish(prefix_));
  return merge_runs(amend, losers);
}

Result<Listing> ListingSorter::merge_runs(const ListingPage::Builder::Amend& amend,
                                          ListingPage::Builder& losers) {
  const std::vector<Listing> runs = std::exchange(runs_, {});
  ListingWriter writer(can_write_runs_ ? files_->create() : nullptr);
  std::string last_name;
  EntryKind last_kind = EntryKind::file;
  const Result<> merged = for_each_in_order(runs, [&](const Listing::Cursor& cursor) {
    if (cursor.name() != last_name && amend) {
      ListingEntry entry = cursor.entry();
      amend(entry);
      writer.append(entry);
    } else if (cursor.name() != last_name) {
      writer.append(cursor.page(), cursor.index());
    } else if (cursor.kind() != last_kind) {
      ListingEntry loser = cursor.entry();
      loser.name = name_after_clash(loser);
      losers.add_escaped(loser);
    }
    last_name = cursor.name();
    last_kind = cursor.kind();
    return check_entries_in_memory(writer.entries_in_memory());
  });
  has_damaged_file_ = std::ranges::any_of(runs, &Listing::is_damaged);
  FL_TRY(merged);
  return std::move(writer).finish(std::ranges::any_of(runs, &Listing::has_marker));
}

}  // namespace feedline
