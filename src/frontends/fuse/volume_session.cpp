#include "frontends/fuse/volume_session.h"

#include <unistd.h>

#include <climits>

#include "base/log.h"
#include "frontends/fuse/request_info.h"

namespace feedline::fuse {
namespace {

/// No inode of an index has the number by which the kernel knows the root.
fuse_ino_t number_of(const volume::VolumeIndex& index, volume::Nid id) {
  return id == index.root() ? FUSE_ROOT_ID : id;
}

/// After ENOSYS the kernel opens files without sending a request.
void decline_open(fuse_req_t request, fuse_ino_t /*number*/, fuse_file_info* /*file*/) {
  fuse_reply_err(request, ENOSYS);
}

}  // namespace

VolumeSession::VolumeSession(Fd device, std::string init, bool resend, std::string label, VersionOpener open,
                             std::shared_ptr<Meter> meter)
    : label_(std::move(label)),
      open_(std::move(open)),
      meter_(std::move(meter)),
      owner_(::geteuid()),
      group_(::getegid()),
      session_(std::move(device), std::move(init), {.resend = resend, .batched = true}) {}

template <auto Member, class... Arguments>
void VolumeSession::dispatch(fuse_req_t request, fuse_ino_t number, Arguments... arguments) {
  VolumeSession& self = *static_cast<VolumeSession*>(fuse_req_userdata(request));
  const Cancel cancel = [&] { return self.has_ended() || is_being_killed(request); };
  const Result<> replied = self.reader(cancel).and_then([&](volume::VolumeReader* reader) -> Result<> {
    const VolumeInode inode =
        FL_TRY(reader->index().read_inode(number == FUSE_ROOT_ID ? reader->index().root() : number));
    return (self.*Member)({.request = request, .reader = *reader, .inode = inode, .cancel = cancel},
                          arguments...);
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
      .lookup = &dispatch<&VolumeSession::look_up>,
      .getattr = &dispatch<&VolumeSession::get_attributes>,
      .readlink = &dispatch<&VolumeSession::read_link>,
      .open = &decline_open,
      .read = &dispatch<&VolumeSession::read>,
      .opendir = &decline_open,
      .statfs = &dispatch<&VolumeSession::statfs>,
      .readdirplus = &dispatch<&VolumeSession::read_folder>};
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

Result<> VolumeSession::look_up(const KernelRequest& call, const char* name) {
  if (std::string_view(name).size() > NAME_MAX) {
    return reply_status(call.request, ENAMETOOLONG);
  }
  const std::optional<VolumeInode> found = FL_TRY(call.reader.index().find(call.inode, name));
  const fuse_entry_param entry =
      found ? entry_for(call, *found) : fuse_entry_param{.entry_timeout = to_seconds(kForever)};
  fuse_reply_entry(call.request, &entry);
  return {};
}

Result<> VolumeSession::get_attributes(const KernelRequest& call, fuse_file_info* /*file*/) {
  const fuse_entry_param entry = entry_for(call, call.inode);
  fuse_reply_attr(call.request, &entry.attr, entry.attr_timeout);
  return {};
}

Result<> VolumeSession::read_link(const KernelRequest& call) {
  fuse_reply_readlink(call.request, std::string(call.inode.content).c_str());
  return {};
}

Result<> VolumeSession::read(const KernelRequest& call, std::size_t size, off_t offset,
                             fuse_file_info* /*file*/) {
  const auto buffer = std::make_unique_for_overwrite<char[]>(size);
  const std::uint64_t count = FL_TRY(call.reader.read(call.inode, offset, {buffer.get(), size}, call.cancel));
  fuse_reply_buf(call.request, buffer.get(), count);
  return {};
}

Result<> VolumeSession::read_folder(const KernelRequest& call, std::size_t size, off_t offset,
                                    fuse_file_info* /*file*/) {
  const auto buffer = std::make_unique_for_overwrite<char[]>(size);
  std::size_t used = 0;
  Result<VolumeInode> inode;
  FL_TRY(call.reader.index().list(call.inode, offset, [&](const volume::VolumeIndex::FolderEntry& listed) {
    inode = call.reader.index().read_inode(listed.id);
    const fuse_entry_param entry = entry_for(call, inode.value_or({}));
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

Result<> VolumeSession::statfs(const KernelRequest& call) {
  const volume::VersionRecord& version = call.reader.version();
  const struct statvfs reply{.f_bsize = volume::kBlockBytes,
                             .f_frsize = volume::kBlockBytes,
                             .f_blocks = divide_up(version.bytes + version.index_bytes, volume::kBlockBytes),
                             .f_files = version.files,
                             .f_namemax = NAME_MAX};
  fuse_reply_statfs(call.request, &reply);
  return {};
}

fuse_entry_param VolumeSession::entry_for(const KernelRequest& call, const VolumeInode& inode) const {
  fuse_entry_param entry{.ino = number_of(call.reader.index(), inode.id),
                         .attr_timeout = to_seconds(kForever),
                         .entry_timeout = to_seconds(kForever)};
  struct stat& attributes = entry.attr;
  attributes.st_ino = entry.ino;
  attributes.st_mode = inode.mode;
  attributes.st_nlink = inode.links;
  attributes.st_uid = owner_;
  attributes.st_gid = group_;
  attributes.st_size = static_cast<off_t>(inode.size);
  attributes.st_blocks = static_cast<blkcnt_t>(divide_up(inode.size, S_BLKSIZE));
  attributes.st_mtim = {.tv_sec = inode.seconds, .tv_nsec = inode.nanoseconds};
  attributes.st_atim = attributes.st_ctim = attributes.st_mtim;
  return entry;
}

}  // namespace feedline::fuse
