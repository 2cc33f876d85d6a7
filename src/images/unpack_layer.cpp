#include "images/unpack_layer.h"

#include <sys/socket.h>

#include "images/tar_reader.h"
#include "os/unix_socket.h"

namespace feedline::image {
namespace {

Result<> read_content(TarReader& tar, TarEntry& tar_entry, volume::PiecePacker& packer, std::string& buffer,
                      const Cancel& cancel) {
  if (tar_entry.inode.size <= volume::kInlineBytes) {
    tar_entry.content.resize(tar_entry.content.size() + tar_entry.inode.size);
    return tar.read(std::span(tar_entry.content).first(tar_entry.inode.size));
  }
  for (std::uint64_t done = 0; done < tar_entry.inode.size; done += volume::kPieceBytes) {
    const std::span<char> piece =
        std::span(buffer).first(std::min(volume::kPieceBytes, tar_entry.inode.size - done));
    FL_TRY(done > 0 && cancel() ? cancelled() : tar.read(piece));
    const std::string_view bytes(piece.data(), piece.size());
    tar_entry.chunks.push_back(FL_TRY(packer.add(volume::describe_piece(bytes), bytes, 0)));
  }
  return {};
}

Result<> read_entries(TarReader& tar, LayerTree& tree, volume::PiecePacker& packer,
                      volume::VersionRecord& version, const Cancel& cancel) {
  std::string buffer(volume::kPieceBytes, '\0');
  while (std::optional<TarEntry> tar_entry = FL_TRY(tar.next())) {
    FL_TRY(read_content(tar, *tar_entry, packer, buffer, cancel));
    version.files += tar_entry->inode.is_folder() ? 0 : 1;
    version.bytes += tar_entry->inode.size;
    const auto about_member = with_context(printable(tar_entry->path.substr(0, kKiB)));
    FL_TRY(tree.add(*std::move(tar_entry)).transform_error(about_member));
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
  const auto [near, far] = FL_TRY(socket_pair(SOCK_STREAM));
  std::atomic<bool> is_pointless = false;
  Result<> downloaded;
  std::jthread download([&] {
    // Even if the tar reader has failed, the download goes on, since a wrong digest is the more useful error.
    const auto pass = [&](std::string_view bytes) {
      job.progress.done_bytes += bytes.size();
      std::ignore = send_all(far, bytes);
      return Result<>();
    };
    downloaded = job.registry.get_blob(job.layer.digest, job.layer.size, pass,
                                       [&] { return is_pointless || cancel(); });
    ::shutdown(far.get(), SHUT_WR);
  });
  Result<> outcome = read_layer(job, near, read);
  is_pointless = !outcome && outcome.error().kind != ErrorKind::failed;
  ::shutdown(near.get(), SHUT_RDWR);
  download.join();
  FL_TRY(is_pointless ? Result<>() : downloaded);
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
