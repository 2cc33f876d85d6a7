#include "images/unpack_layer.h"

#include <sys/socket.h>

#include "images/tar_reader.h"
#include "os/unix_socket.h"

namespace feedline::image {
namespace {

Result<> read_content(TarReader& tar, TarEntry& entry, volume::PiecePacker& packer, std::string& buffer,
                      const Cancel& cancel) {
  if (entry.inode.size <= volume::kInlineBytes) {
    entry.content.resize(entry.content.size() + entry.inode.size);
    return tar.read(std::span(entry.content).first(entry.inode.size));
  }
  for (std::uint64_t done = 0; done < entry.inode.size; done += volume::kPieceBytes) {
    const std::span<char> piece =
        std::span(buffer).first(std::min(volume::kPieceBytes, entry.inode.size - done));
    FL_TRY(done > 0 && cancel() ? cancelled() : tar.read(piece));
    const std::string_view bytes(piece.data(), piece.size());
    entry.chunks.push_back(FL_TRY(packer.add(volume::describe_piece(bytes), bytes, 0)));
  }
  return {};
}

Result<> read_entries(TarReader& tar, LayerTree& tree, volume::PiecePacker& packer,
                      volume::VersionRecord& version, const Cancel& cancel) {
  std::string buffer(volume::kPieceBytes, '\0');
  while (std::optional<TarEntry> entry = FL_TRY(tar.next())) {
    FL_TRY(read_content(tar, *entry, packer, buffer, cancel));
    version.files += entry->inode.is_folder() ? 0 : 1;
    version.bytes += entry->inode.size;
    const auto about_entry = with_context(printable(entry->path.substr(0, kKiB)));
    FL_TRY(tree.add(*std::move(entry)).transform_error(about_entry));
  }
  return {};
}

using ReadTar = std::function<Result<>(TarReader& tar)>;

Result<> read_layer(const UnpackJob& job, const Fd& stream, const ReadTar& read) {
  const std::unique_ptr<TarReader> tar = FL_TRY(TarReader::open(stream, job.max_bytes));
  FL_TRY(read(*tar));
  if (const std::string digest = FL_TRY(tar->finish()); digest != job.layer.unpacked_digest) {
    return fail(ErrorKind::failed,
                "unpacked, it has the wrong digest {}, where the image's configuration gives {}", digest,
                job.layer.unpacked_digest);
  }
  return {};
}

Result<> download_layer(const UnpackJob& job, const ReadTar& read, const Cancel& cancel) {
  const auto [read_end, write_end] = FL_TRY(socket_pair(SOCK_STREAM));
  std::atomic<bool> is_abandoned = false;
  Result<> downloaded;
  std::jthread download([&] {
    // Even if the tar reader has failed, the download goes on, since a wrong digest is the more useful error.
    const auto forward = [&](std::string_view bytes) {
      job.progress.done_bytes += bytes.size();
      std::ignore = send_all(write_end, bytes);
      return Result<>();
    };
    downloaded = job.registry.get_blob(job.layer.digest, job.layer.size, forward,
                                       [&] { return is_abandoned || cancel(); });
    ::shutdown(write_end.get(), SHUT_WR);
  });
  Result<> outcome = read_layer(job, read_end, read);
  is_abandoned = !outcome && outcome.error().kind != ErrorKind::failed;
  ::shutdown(read_end.get(), SHUT_RDWR);
  download.join();
  FL_TRY(is_abandoned ? Result<>() : downloaded);
  return outcome;
}

}  // namespace

Result<volume::VersionRecord> unpack_layer(const UnpackJob& job, volume::PiecePacker& packer,
                                           volume::IndexWriter& writer, const Cancel& cancel) {
  LayerTree tree(job.lower);
  volume::VersionRecord version{.source = job.layer.digest};
  const ReadTar read = [&](TarReader& tar) { return read_entries(tar, tree, packer, version, cancel); };
  FL_TRY(download_layer(job, read, cancel));
  FL_TRY(tree.write(writer));
  return version;
}

Result<> verify_layer(const UnpackJob& job, const Cancel& cancel) {
  const ReadTar skip = [](TarReader& /*tar*/) { return Result<>(); };
  return download_layer(job, skip, cancel);
}

}  // namespace feedline::image
