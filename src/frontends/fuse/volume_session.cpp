#include "frontends/fuse/volume_session.h"

#include <climits>

#include "base/log.h"
#include "frontends/fuse/replies.h"

namespace feedline::fuse {
namespace {

using VolumeInode = volume::VolumeIndex::InodeView;

/// A request, with the inode that it is about.
struct VolumeInodeRequest {
  fuse_req_t request;
  volume::VolumeReader& reader;
  VolumeInode inode;
  const Cancel& cancel;
};

fuse_entry_param volume_entry(const volume::VolumeIndex& index, const VolumeInode& inode) {
  // No inode of an index has the number by which the kernel knows the root.
  const fuse_ino_t number = inode.id == index.root() ? FUSE_ROOT_ID : inode.id;
  return {.ino = number,
          .attr = make_stat(number, inode.mode, inode.links, inode.size,
                            {.tv_sec = inode.seconds, .tv_nsec = inode.nanoseconds}),
          .attr_timeout = to_seconds(kForever),
          .entry_timeout = to_seconds(kForever)};
}

/// After ENOSYS the kernel opens files without sending a request.
void decline_open(fuse_req_t request, fuse_ino_t /*number*/, fuse_file_info* /*file*/) {
  fuse_reply_err(request, ENOSYS);
}

Result<> look_up_in_volume(const VolumeInodeRequest& call, const char* name) {
  if (std::string_view(name).size() > NAME_MAX) {
    return reply_status(call.request, ENAMETOOLONG);
  }
  const std::optional<VolumeInode> found = FL_TRY(call.reader.index().find(call.inode, name));
  const fuse_entry_param entry = found ? volume_entry(call.reader.index(), *found)
                                       : fuse_entry_param{.entry_timeout = to_seconds(kForever)};
  fuse_reply_entry(call.request, &entry);
  return {};
}

Result<> get_volume_attributes(const VolumeInodeRequest& call, fuse_file_info* /*file*/) {
  const fuse_entry_param entry = volume_entry(call.reader.index(), call.inode);
  fuse_reply_attr(call.request, &entry.attr, entry.attr_timeout);
  return {};
}

Result<> read_volume_link(const VolumeInodeRequest& call) {
  fuse_reply_readlink(call.request, std::string(call.inode.content).c_str());
  return {};
}

Result<> read_volume_file(const VolumeInodeRequest& call, std::size_t size, off_t offset,
                          fuse_file_info* /*file*/) {
  reply_bytes(call.request, FL_TRY(call.reader.read_slices(call.inode, offset, size, call.cancel)));
  return {};
}

Result<> read_volume_folder(const VolumeInodeRequest& call, std::size_t size, off_t offset,
                            fuse_file_info* /*file*/) {
  const auto buffer = std::make_unique_for_overwrite<char[]>(size);
  std::size_t used = 0;
  Result<VolumeInode> inode;
  FL_TRY(call.reader.index().list(call.inode, offset, [&](const volume::VolumeIndex::FolderEntry& listed) {
    inode = call.reader.index().read_inode(listed.id);
    const fuse_entry_param entry = volume_entry(call.reader.index(), inode.value_or({}));
    const std::size_t needed =
        fuse_add_direntry_plus(call.request, &buffer[used], size - used, std::string(listed.name).c_str(),
                               &entry, static_cast<off_t>(listed.next_position));
    const bool fits = needed <= size - used;
    used += fits ? needed : 0;
    return inode && fits && used < size;
  }));
  FL_TRY(inode);
  fuse_reply_buf(call.request, buffer.get(), used);
  return {};
}

Result<> stat_volume(const VolumeInodeRequest& call) {
  const volume::VersionRecord& version = call.reader.version();
  const struct statvfs reply{.f_bsize = volume::kBlockBytes,
                             .f_frsize = volume::kBlockBytes,
                             .f_blocks = divide_up(version.bytes + version.index_bytes, volume::kBlockBytes),
                             .f_files = version.files,
                             .f_namemax = NAME_MAX};
  fuse_reply_statfs(call.request, &reply);
  return {};
}

}  // namespace

VolumeSession::VolumeSession(ConnectionHandles handles, bool resend, std::string label, VersionOpener open,
                             std::shared_ptr<Meter> meter)
    : label_(std::move(label)),
      open_(std::move(open)),
      meter_(std::move(meter)),
      session_(std::move(handles), {.resend = resend, .loop = {.batched = true}}) {}

template <auto Handler, class... Arguments>
void VolumeSession::dispatch(fuse_req_t request, fuse_ino_t number, Arguments... arguments) {
  VolumeSession& self = *static_cast<VolumeSession*>(fuse_req_userdata(request));
  const Cancel cancel = KernelRequest::current().cancel();
  const Result<> replied = self.reader(cancel).and_then([&](volume::VolumeReader* reader) -> Result<> {
    const VolumeInode inode =
        FL_TRY(reader->index().read_inode(number == FUSE_ROOT_ID ? reader->index().root() : number));
    return Handler({.request = request, .reader = *reader, .inode = inode, .cancel = cancel}, arguments...);
  });
  if (!replied) {
    const ErrorKind kind = replied.error().kind;
    if (kind != ErrorKind::cancelled) {
      log::warning("cannot read {}: {}", self.label_, replied.error().message);
    }
    // `not_found` means that a pack is missing, and never the requested file.
    fuse_reply_err(request, kind == ErrorKind::not_found || kind == ErrorKind::stale ? EIO : errno_of(kind));
  }
}

Result<> VolumeSession::start() {
  const fuse_lowlevel_ops operations{
      .init = [](void*, fuse_conn_info* connection) { set_common_features(*connection); },
      .lookup = &dispatch<&look_up_in_volume>,
      .getattr = &dispatch<&get_volume_attributes>,
      .readlink = &dispatch<&read_volume_link>,
      .open = &decline_open,
      .read = &dispatch<&read_volume_file>,
      .opendir = &decline_open,
      .statfs = &dispatch<&stat_volume>,
      .readdirplus = &dispatch<&read_volume_folder>};
  return session_.start(operations, this);
}

Result<volume::VolumeReader*> VolumeSession::reader(const Cancel& cancel) {
  if (reader_ == nullptr) {
    const auto leader = FL_TRY(opening_.lead("", cancel));
    if (!owned_reader_) {
      owned_reader_ = std::make_unique<volume::VolumeReader>(FL_TRY(open_(cancel)), *meter_);
      reader_ = owned_reader_.get();
    }
  }
  return reader_.load();
}

}  // namespace feedline::fuse
