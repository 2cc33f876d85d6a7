#include "app/commands/text_output.h"

#include <unistd.h>

#include "base/dates.h"

namespace feedline {
namespace {

constexpr std::string_view kClearLine = "\r\033[K";
constexpr std::size_t kBarWidth = 24;

/// Progress arrives ten times a second, so the rate covers the last three seconds.
constexpr std::size_t kMaxSamples = 30;

double share_done(const Progress& progress) {
  return static_cast<double>(std::min(progress.done_bytes, progress.bytes)) /
         static_cast<double>(std::max(progress.bytes, 1UL));
}

}  // namespace

std::string progress_as_text(const Progress& progress) {
  if (!progress.surveyed) {
    return format_text("listing: {}, {}", count_of(progress.files, "file"), format_size(progress.bytes));
  }
  return format_text("{:3.0f}%  {} of {}", 100 * share_done(progress), format_size(progress.done_bytes),
                     format_size(progress.bytes));
}

std::string as_columns(const std::vector<std::vector<std::string>>& rows) {
  std::vector<std::size_t> widths(rows.empty() ? 0 : rows.front().size());
  for (const auto& row : rows) {
    std::ranges::transform(row, widths, widths.begin(), [](const std::string& cell, std::size_t width) {
      return std::max(width, cell.size());
    });
  }
  std::string text;
  for (const auto& row : rows) {
    std::string line;
    for (std::size_t column = 0; column < row.size(); ++column) {
      line += format_text("{:<{}}  ", row[column], widths[column]);
    }
    text.append(trim(line)) += '\n';
  }
  return text;
}

std::string volumes_as_text(const VolumeList& list) {
  std::vector<std::vector<std::string>> rows;
  rows.reserve(list.versions.size());
  for (const auto& [name, store, version, is_here] : list.versions) {
    rows.push_back({format_text("{}@{}", name, version.number), count_of(version.files, "file"),
                    format_size(version.bytes), format_date(version.created, DateForm::iso), store,
                    is_here ? "here" : "not preloaded", "from " + printable(version.source)});
  }
  return as_columns(rows);
}

std::string images_as_text(const ImageList& list) {
  std::vector<std::vector<std::string>> rows;
  rows.reserve(list.images.size());
  for (const image::ImageRecord& image : list.images) {
    rows.push_back({image.reference, image.platform, count_of(image.layers.size(), "layer"),
                    format_size(image.bytes), image.digest, image.store});
  }
  return as_columns(rows);
}

std::string sources_as_text(const SourceList& list) {
  std::vector<std::vector<std::string>> rows;
  rows.reserve(list.sources.size());
  for (const NamedSource& named : list.sources) {
    rows.push_back({named.name,
                    format_text("{:<10}", name_of(named.writable ? WriteMode::through : WriteMode::none)),
                    named.source.address.text()});
  }
  return as_columns(rows);
}

std::string tables_as_text(const TableList& list) {
  std::vector<std::vector<std::string>> rows;
  rows.reserve(list.tables.size());
  for (const table::TableSummary& table : list.tables) {
    rows.push_back(
        {table.name,
         format_text("{}, {}, {}  {}{}{}{}", count_of(table.rows, "row"),
                     count_of(table.columns.size(), "column"), format_size(table.bytes), table.source,
                     table.snapshot ? format_text(", snapshot {}", *table.snapshot) : "",
                     table.filter.empty() ? "" : ", where " + printable(table.filter),
                     table.pinned_until < WallClock::now() ? ", no longer pinned" : "")});
  }
  return as_columns(rows);
}

ProgressBar::~ProgressBar() {
  if (!recent_.empty()) {
    fmt::print(stderr, "{}", kClearLine);
  }
}

void ProgressBar::show(const Progress& progress) {
  if (::isatty(STDERR_FILENO) == 0) {
    return;
  }
  recent_.push_back({SteadyClock::now(), progress.done_bytes});
  // Also drop the samples from before a worker's restart, since a new worker counts from zero.
  while (recent_.size() > kMaxSamples || recent_.front().done_bytes > progress.done_bytes) {
    recent_.pop_front();
  }
  std::string line = progress_as_text(progress);
  if (progress.surveyed) {
    const auto filled = static_cast<std::size_t>(share_done(progress) * kBarWidth);
    line = format_text("[{:<{}}] {}", std::string(filled, '#'), kBarWidth, line);
  }
  if (const auto bytes = static_cast<double>(progress.done_bytes - recent_.front().done_bytes); bytes > 0) {
    const double rate = bytes / to_seconds(recent_.back().time - recent_.front().time);
    const double left = (1 - share_done(progress)) * static_cast<double>(progress.bytes) / rate;
    line += format_text("  {}/s  {} left", format_size(static_cast<std::uint64_t>(rate)),
                        format_duration(std::chrono::seconds(static_cast<std::int64_t>(left) + 1)));
  }
  fmt::print(stderr, "{}{}", kClearLine, line);
}

}  // namespace feedline
