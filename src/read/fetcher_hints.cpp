// The part of Fetcher that fetches the byte ranges of access hints.
#include "read/fetcher.h"

namespace feedline {

Result<Fetcher::Pieces> Fetcher::fetch_hinted(const Object& object, ByteRange range,
                                              const HintedFetchOptions& options, const Cancel& cancel) {
  const ChunkRange chunks = range.chunks();
  Pieces pieces;
  std::optional<ByteRange> missing;
  for (std::uint64_t chunk = chunks.first; chunk < chunks.first + chunks.count; ++chunk) {
    const ByteRange part = range.within_chunk(chunk);
    if (auto piece = shared_.hinted.find(memory_key(object, chunk, principal_),
                                         {.offset = part.offset % kChunkBytes, .length = part.length})) {
      pieces.push_back(std::move(piece));
    } else if (!shared_.disk_cache.contains(object, chunk)) {
      const std::uint64_t start = missing.value_or(part).offset;
      missing = {.offset = start, .length = part.end() - start};
    }
  }
  // The cache takes only whole chunks. Where it doesn't get them, the rest of a chunk would be wasted.
  if (missing && !object.is_whole_chunks(*missing)) {
    if (peers_ == nullptr &&
        !(options.may_fill_chunks && reserve(object, chunks.first, {.admission = options.admission}))) {
      FL_TRY(download_range(object, *missing, pieces, cancel));
      return pieces;
    }
    if (peers_ != nullptr &&
        FL_TRY(get_range_from_peers(object, *missing, options.admission, pieces, cancel))) {
      return pieces;
    }
  }
  const auto hold = [&](std::uint64_t chunk, const SharedBuffer& bytes) {
    const ByteRange part = range.within_chunk(chunk);
    pieces.push_back(hold_for_hint(object, part.offset,
                                   part.length == bytes->size()
                                       ? bytes
                                       : std::make_shared<const Buffer>(Buffer::copy_of(
                                             bytes->view().substr(part.offset % kChunkBytes, part.length)))));
  };
  // With no chunk to fetch, this still has the source authorize chunks that another principal has cached.
  FL_TRY(fetch(
      object, missing ? missing->chunks() : ChunkRange{.first = chunks.first},
      {.admission = options.admission, .allow_overflow = true, .is_for_reader = true, .on_uncached = hold},
      cancel));
  return pieces;
}

Result<> Fetcher::download_range(const Object& object, ByteRange range, Pieces& pieces,
                                 const Cancel& cancel) {
  std::uint64_t offset = range.offset;
  const auto hold = [&](Buffer bytes) -> Result<> {
    const std::uint64_t size = bytes.size();
    shared_.meters.record_fetch({.object = object, .chunk = offset / kChunkBytes, .bytes = size});
    pieces.push_back(hold_for_hint(object, offset, std::make_shared<const Buffer>(std::move(bytes))));
    offset += size;
    return {};
  };
  return download_from_source(object, range, hold, cancel);
}

/// Returns false if the range has to be fetched as whole chunks: it is long, or this member owns some of it.
Result<bool> Fetcher::get_range_from_peers(const Object& object, ByteRange range,
                                           const AdmissionOptions& admission, Pieces& pieces,
                                           const Cancel& cancel) {
  const ChunkRange chunks = range.chunks();
  if (range.length >= kChunkBytes) {
    return false;
  }
  for (std::uint64_t chunk = chunks.first; chunk < chunks.first + chunks.count; ++chunk) {
    const ByteRange part = range.within_chunk(chunk);
    const auto hold = [&](Buffer bytes) {
      shared_.counters.peer_bytes += part.length;
      shared_.meters.record_fetch(
          {.object = object, .chunk = chunk, .bytes = part.length, .from_peer = true});
      std::ignore = shared_.bandwidth.download.acquire(part.length, cancel);
      pieces.push_back(hold_for_hint(object, part.offset, std::make_shared<const Buffer>(std::move(bytes))));
    };
    PeerFetch fetch{.object = object,
                    .rest = {.first = chunk, .count = 1},
                    .part = part,
                    .admission = admission,
                    .on_chunk = hold,
                    .authorize = [&] { return authorize(object, cancel); },
                    .cancel = cancel};
    if (!peers_->is_owner(object, chunk)) {
      FL_TRY(peers_->fetch_from_peers(fetch));
    }
    if (fetch.rest.count > 0) {
      return false;
    }
  }
  return true;
}

HintBuffer::PiecePtr Fetcher::hold_for_hint(const Object& object, std::uint64_t offset,
                                            const SharedBuffer& bytes) {
  return shared_.hinted.put(memory_key(object, offset / kChunkBytes, principal_), offset % kChunkBytes, bytes,
                            shared_.may_spill());
}

}  // namespace feedline
