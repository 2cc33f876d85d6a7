#include "write/staging/file_content.h"

#include <algorithm>

namespace feedline::writing {
namespace {

using Gaps = std::vector<std::pair<std::uint64_t, std::uint64_t>>;

/// The part of an extent at `offset` that lies from `start` to `end`.
StagedExtent part_of(StagedExtent extent, std::uint64_t offset, std::uint64_t start, std::uint64_t end) {
  extent.position += start - offset;
  extent.length = end - start;
  return extent;
}

auto first_ending_after(auto& extents, std::uint64_t offset) {
  const auto next = extents.upper_bound(offset);
  if (next != extents.begin() && std::prev(next)->first + std::prev(next)->second.length > offset) {
    return std::prev(next);
  }
  return next;
}

/// Adds spans for the parts of the gaps that the layer determines, and returns the gaps that are left for
/// lower layers.
Gaps fill_gaps(const WriteLayer& layer, const Gaps& gaps, std::vector<ContentSpan>& spans) {
  Gaps left;
  const auto add_unwritten = [&](std::uint64_t start, std::uint64_t end) {
    const std::uint64_t cut = std::clamp(layer.lower_limit, start, end);
    if (start < cut) {
      left.emplace_back(start, cut);
    }
    if (cut < end) {
      spans.push_back({.backing = Backing::zeros, .offset = cut, .extent = {.length = end - cut}});
    }
  };
  for (auto [start, end] : gaps) {
    for (auto it = first_ending_after(layer.extents, start); it != layer.extents.end() && it->first < end;
         ++it) {
      const std::uint64_t from = std::max(start, it->first);
      add_unwritten(start, from);
      start = std::min(end, it->first + it->second.length);
      spans.push_back({.backing = Backing::staged,
                       .offset = from,
                       .extent = part_of(it->second, it->first, from, start)});
    }
    add_unwritten(start, end);
  }
  return left;
}

}  // namespace

void WriteLayer::add(std::uint64_t offset, StagedExtent extent) {
  const std::uint64_t end = offset + extent.length;
  size = std::max(size, end);
  clear(offset, end);
  const auto merge_with_next = [&](auto first) {
    const auto next = std::next(first);
    StagedExtent& run = first->second;
    if (next != extents.end() && next->first == first->first + run.length &&
        next->second.staged == run.staged && next->second.position == run.position + run.length) {
      run.length += next->second.length;
      extents.erase(next);
    }
  };
  const auto added = extents.emplace(offset, std::move(extent)).first;
  merge_with_next(added);
  if (added != extents.begin()) {
    merge_with_next(std::prev(added));
  }
}

void WriteLayer::resize(std::uint64_t new_size) {
  clear(new_size, UINT64_MAX);
  size = new_size;
  lower_limit = std::min(lower_limit, new_size);
}

void WriteLayer::clear(std::uint64_t offset, std::uint64_t end) {
  for (auto it = first_ending_after(extents, offset); it != extents.end() && it->first < end;) {
    const auto [start, extent] = *it;
    it = extents.erase(it);
    if (start < offset) {
      extents.emplace(start, part_of(extent, start, start, offset));
    }
    if (start + extent.length > end) {
      extents.emplace(end, part_of(extent, start, end, start + extent.length));
    }
  }
}

bool WriteLayer::covers(std::uint64_t offset, std::uint64_t length) const {
  const auto it = first_ending_after(extents, offset);
  return it != extents.end() && it->first <= offset && it->first + it->second.length >= offset + length;
}

std::uint64_t WriteLayer::written_bytes() const {
  std::uint64_t bytes = 0;
  for (const auto& [offset, extent] : extents) {
    bytes += extent.length;
  }
  return bytes;
}

std::span<const ContentSpan> ContentSnapshot::within(std::uint64_t start, std::uint64_t length) const {
  const auto first = std::ranges::partition_point(
      spans, [&](const ContentSpan& span) { return span.offset + span.extent.length <= start; });
  return {first, std::ranges::lower_bound(first, spans.end(), start + length, {}, &ContentSpan::offset)};
}

ContentSnapshot ContentSnapshot::slice(std::uint64_t start, std::uint64_t length) const {
  const std::span<const ContentSpan> touched = within(start, length);
  return {.base = base,
          .offset = start,
          .size = std::min(length, offset + size - start),
          .spans = {touched.begin(), touched.end()}};
}

std::map<std::uint64_t, ContentSnapshot> ContentSnapshot::written_runs() const {
  std::map<std::uint64_t, ContentSnapshot> runs;
  for (ContentSpan span : spans) {
    if (span.backing == Backing::staged) {
      const bool extends_run =
          !runs.empty() && runs.rbegin()->first + runs.rbegin()->second.size == span.offset;
      ContentSnapshot& run = extends_run ? runs.rbegin()->second : runs[span.offset];
      span.offset = std::exchange(run.size, run.size + span.extent.length);
      run.spans.push_back(std::move(span));
    }
  }
  return runs;
}

bool ContentSnapshot::reads_from(Backing backing) const {
  return std::ranges::contains(spans, backing, &ContentSpan::backing);
}

bool ContentSnapshot::is_damaged() const {
  return std::ranges::any_of(
      spans, [](const ContentSpan& span) { return span.extent.staged && span.extent.staged->is_damaged(); });
}

bool ContentSnapshot::has_spilled() const {
  return std::ranges::any_of(
      spans, [](const ContentSpan& span) { return span.extent.staged && span.extent.staged->has_spilled(); });
}

std::optional<StagedExtent> ContentSnapshot::only_extent() const {
  if (spans.size() != 1 || spans.front().backing != Backing::staged) {
    return std::nullopt;
  }
  return part_of(spans.front().extent, spans.front().offset, offset, offset + size);
}

std::uint64_t FileContent::size(std::uint64_t generation) const {
  const auto above = std::ranges::upper_bound(layers, generation, {}, &WriteLayer::generation);
  return above == layers.begin() ? base.size : std::prev(above)->size;
}

ContentSnapshot FileContent::snapshot(std::uint64_t generation, std::uint64_t offset,
                                      std::uint64_t length) const {
  const std::uint64_t end = size(generation);
  ContentSnapshot snapshot{
      .base = base, .offset = offset, .size = std::min(length, end - std::min(offset, end))};
  Gaps gaps;
  if (snapshot.size > 0) {
    gaps.emplace_back(offset, offset + snapshot.size);
  }
  for (auto layer = layers.rbegin(); layer != layers.rend() && !gaps.empty(); ++layer) {
    if (layer->generation <= generation) {
      gaps = fill_gaps(*layer, gaps, snapshot.spans);
    }
  }
  for (const auto& [start, stop] : gaps) {
    snapshot.spans.push_back({.backing = Backing::base, .offset = start, .extent = {.length = stop - start}});
  }
  std::ranges::sort(snapshot.spans, {}, &ContentSpan::offset);
  return snapshot;
}

Result<> ContentReader::read(std::uint64_t offset, std::span<char> out) {
  for (const ContentSpan& span : snapshot_.within(offset, out.size())) {
    const std::uint64_t count = std::min(out.size(), span.offset + span.extent.length - offset);
    FL_TRY(read_span(span, offset, out.first(count)));
    offset += count;
    out = out.subspan(count);
  }
  return {};
}

Payload ContentReader::payload() {
  return {.size = snapshot_.size, .read = [this](std::uint64_t offset, std::span<char> out) {
            return read(snapshot_.offset + offset, out);
          }};
}

Result<> ContentReader::read_span(const ContentSpan& span, std::uint64_t offset, std::span<char> out) {
  if (span.backing == Backing::base) {
    return read_object(snapshot_.base, offset, out);
  }
  if (span.backing == Backing::zeros) {
    std::ranges::fill(out, 0);
    return {};
  }
  Result<StagingFile::SharedFd> file = span.extent.staged->open();
  if (!file) {
    return fail(ErrorKind::failed, "its unsent bytes cannot be read: {}", file.error().message);
  }
  last_open_ = *std::move(file);
  return read_staged(*span.extent.staged, span.extent.position + offset - span.offset, out);
}

Result<> ContentReader::read_staged(StagingFile& staged, std::uint64_t position, std::span<char> out) {
  if (!staged.has_spilled()) {
    if (Result<> read = staged.read(*last_open_, position, out); !failed_as(read, ErrorKind::stale)) {
      return read;
    }
  }
  for (const StagedRun& run : staged.locate(position, position + out.size())) {
    const std::span<char> piece = out.subspan(run.position - position, run.length);
    if (!run.spilled) {
      const Result<> read = staged.read(*last_open_, run.position, piece);
      FL_TRY(failed_as(read, ErrorKind::stale) ? read_staged(staged, run.position, piece) : read);
      continue;
    }
    Object object = run.spilled->object;
    object.origin = access_.origin;
    const Result<> read = read_object(object, run.position - run.spilled->position, piece);
    if (failed_as(read, ErrorKind::stale)) {
      return fail(ErrorKind::failed, "its unsent bytes are lost, since someone has deleted {}",
                  printable(object.key));
    }
    FL_TRY(read);
  }
  return {};
}

Result<> ContentReader::read_object(const Object& object, std::uint64_t offset, std::span<char> out) {
  while (!out.empty()) {
    const std::span<char> piece = out.first(std::min(out.size(), kChunkBytes - (offset % kChunkBytes)));
    FL_TRY(access_.read(object, offset, piece, cancel_));
    offset += piece.size();
    out = out.subspan(piece.size());
  }
  return {};
}

}  // namespace feedline::writing
