#include "write/journal/journal_rows.h"

#include <algorithm>

#include "base/packing.h"

namespace feedline::writing {
namespace {

/// A row's first byte. A letter in lower case removes what the same letter in upper case describes.
enum class RowTag : char {
  none = 0,
  mount_id = 'S',
  notices = 'T',
  file = 'F',
  no_file = 'f',
  layer = 'L',
  no_layer = 'l',
  extent = 'E',
  checksums = 'K',
  no_checksums = 'k',
  spilled = 'P',
  unchecked = 'V',
  entry = 'N',
  no_entry = 'n',
  change = 'C',
  no_change = 'c',
  upload = 'U',
  no_upload = 'u',
};

template <class T>
concept Sequence = requires(T sequence) { sequence.resize(0); };

struct RowWriter {
  std::string& text;

  void operator()(const auto&... values) const { (put(values), ...); }

  template <class T>
  void put(const T& value) const {
    if constexpr (Sequence<T>) {
      put(static_cast<std::uint32_t>(value.size()));
    }
    if constexpr (std::is_same_v<T, std::string>) {
      text += value;
    } else if constexpr (std::is_same_v<T, CommitState>) {
      (*this)(value == CommitState::never, value == CommitState::failed);
    } else if constexpr (Sequence<T>) {
      std::ranges::for_each(value, [&](const auto& element) { put(element); });
    } else {
      text += bytes_of(value);
    }
  }
};

struct RowReader {
  std::string_view text;
  bool ok = true;

  void operator()(auto&... values) { ((values = get<std::remove_reference_t<decltype(values)>>()), ...); }

  template <class T>
  T get() {
    T value{};
    if constexpr (Sequence<T>) {
      const auto size = get<std::uint32_t>();
      ok = ok && size <= text.size();
      value.resize(ok ? size : 0);
      std::ranges::for_each(value, [&](auto& element) { (*this)(element); });
    } else if constexpr (std::is_same_v<T, CommitState>) {
      value = get<bool>() ? CommitState::never : CommitState::accepted;
      value = get<bool>() ? CommitState::failed : value;
    } else if constexpr (std::is_same_v<T, bool>) {
      value = get<std::uint8_t>() != 0;
    } else {
      const std::optional<T> taken = unpack<T>(text);
      ok = ok && taken;
      value = taken.value_or(value);
    }
    return value;
  }
};

// Each list of fields serves both for writing and for reading.

void file_fields(auto&& io, auto& file) {
  io(file.kind, file.path, file.inode, file.content.base.key, file.content.base.version,
     file.content.base.size, file.committed, file.commit_state, file.mode, file.modified);
}

void open_file_fields(auto&& io, auto& file) {
  io(file.failed_writes.ranges, file.veto, file.handles, file.writers, file.opener, file.opener_session,
     file.closed_by_kill, file.is_partial);
}

void entry_fields(auto&& io, auto& entry) {
  io(entry.in_source.exists, entry.in_source.kind, entry.in_source.version, entry.uploaded_at,
     entry.has_attributes, entry.attributes_due);
}

void change_fields(auto&& io, auto& change) {
  io(change.action, change.path, change.generation, change.ordering, change.pattern, change.batch);
}

void spilled_fields(auto&& io, auto& range) {
  io(range.position, range.object.key, range.object.version, range.object.size);
}

// Format 3 has added these at the end of their rows.

void later_file_fields(auto&& io, auto& file) {
  io(file.owner, file.changed);
}

void later_change_fields(auto&& io, auto& change) {
  io(change.run, change.level, change.is_part_of_move, change.made_at);
}

template <class T>
std::uint64_t id_of(const std::shared_ptr<T>& pointer) {
  if constexpr (std::is_same_v<T, StagingFile>) {
    return pointer ? pointer->id() : 0;
  } else {
    return pointer ? pointer->id : 0;
  }
}

void record_spilled(std::string& text, const StagingFile& staged, const SpilledRange& range) {
  RowWriter{text}(RowTag::spilled, staged.id());
  spilled_fields(RowWriter{text}, range);
}

class RowReplay {
 public:
  RowReplay(std::string_view rows, WorkspaceState& state, StagingArea& staging, std::uint32_t format)
      : in_{.text = rows}, state_(state), staging_(staging), format_(format) {}

  bool run() {
    while (in_.ok && !in_.text.empty()) {
      apply(in_.get<RowTag>());
    }
    return in_.ok;
  }

 private:
  void apply(RowTag tag) {
    switch (tag) {
      case RowTag::mount_id:
        return in_(state_.mount_id);
      case RowTag::notices:
        return in_(state_.notices);
      case RowTag::file:
        return apply_file();
      case RowTag::no_file:
        state_.files.erase(in_.get<std::uint64_t>());
        return;
      case RowTag::layer:
      case RowTag::no_layer:
      case RowTag::extent:
        return apply_to_layer(tag);
      case RowTag::checksums:
      case RowTag::no_checksums:
      case RowTag::spilled:
      case RowTag::unchecked:
        return apply_to_staging_file(tag);
      case RowTag::entry:
        return apply_entry();
      case RowTag::no_entry:
        return state_.erase_entry(in_.get<std::string>());
      case RowTag::change:
        return apply_change();
      case RowTag::no_change:
        state_.changes.erase(in_.get<std::uint64_t>());
        return;
      case RowTag::upload:
        return apply_upload();
      case RowTag::no_upload:
        state_.uploads.erase(in_.get<std::uint64_t>());
        return;
      case RowTag::none:
        break;
    }
    in_.ok = false;
  }

  void apply_file() {
    const auto id = in_.get<std::uint64_t>();
    OverlayFile& file = get_or_create(state_.files[id]);
    file.id = id;
    file_fields(in_, file);
    if (format_ > 1) {
      open_file_fields(in_, file);
      return format_ > 2 ? later_file_fields(in_, file) : void();
    }
    // Format 1 knew only the lowest offset at which a write had failed.
    const auto failed_at = in_.get<std::uint64_t>();
    file.failed_writes = {};
    if (failed_at != UINT64_MAX) {
      file.failed_writes.add(failed_at, UINT64_MAX);
    }
    in_(file.handles, file.writers, file.opener);
  }

  void apply_to_staging_file(RowTag tag) {
    const std::shared_ptr<StagingFile> staged = get_staging_file();
    in_.ok = in_.ok && staged;
    if (in_.ok && tag == RowTag::unchecked) {
      return staged->set_unchecked();
    }
    if (in_.ok && tag == RowTag::no_checksums) {
      const auto start = in_.get<std::uint64_t>();
      return staged->drop_ranges(start, in_.get<std::uint64_t>());
    }
    if (in_.ok && tag == RowTag::spilled) {
      SpilledRange range;
      spilled_fields(in_, range);
      in_.ok = in_.ok && range.position < range.end();
      return in_.ok ? staged->add_spilled(range) : void();
    }
    for (const ChecksummedRange& range : in_.get<ChecksummedRanges>()) {
      in_.ok = in_.ok && range.position < range.end() && range.length <= ChecksummedRange::kMaxBytes;
      if (in_.ok) {
        staged->add_range(range);
      }
    }
  }

  void apply_to_layer(RowTag tag) {
    const std::shared_ptr<OverlayFile> file = get_file();
    const auto generation = in_.get<std::uint64_t>();
    in_.ok = in_.ok && file;
    if (!in_.ok) {
      return;
    }
    std::vector<WriteLayer>& layers = file->content.layers;
    auto layer = std::ranges::lower_bound(layers, generation, {}, &WriteLayer::generation);
    if (layer == layers.end() || layer->generation != generation) {
      layer = layers.insert(layer, {.generation = generation});
    }
    if (tag == RowTag::no_layer) {
      layers.erase(layer);
    } else if (tag == RowTag::layer) {
      layer->resize(in_.get<std::uint64_t>());
      in_(layer->lower_limit);
      layer->staged = get_staging_file();
    } else {
      const auto offset = in_.get<std::uint64_t>();
      StagedExtent extent{.length = in_.get<std::uint64_t>(),
                          .staged = get_staging_file(),
                          .position = in_.get<std::uint64_t>()};
      in_(file->modified);
      in_.ok = in_.ok && extent.staged && offset < offset + extent.length;
      if (in_.ok) {
        layer->add(offset, std::move(extent));
      }
    }
  }

  void apply_entry() {
    OverlayEntry& entry = state_.entry_at(in_.get<std::string>());
    state_.set_file(entry, get_file());
    entry_fields(in_, entry);
  }

  void apply_change() {
    Change change{.serial = in_.get<std::uint64_t>(), .file = get_file()};
    change_fields(in_, change);
    if (format_ > 2) {
      later_change_fields(in_, change);
      change.original = get_file();
    }
    in_.ok = in_.ok && (change.file || !change.is_put());
    if (in_.ok) {
      const std::uint64_t serial = change.serial;
      state_.changes[serial] = std::make_shared<Change>(std::move(change));
    }
  }

  void apply_upload() {
    const auto attempt = in_.get<std::uint64_t>();
    PendingUpload& upload = get_or_create(state_.uploads[attempt]);
    upload.to.write_id = attempt;
    in_(upload.to.key, upload.id);
  }

  std::shared_ptr<OverlayFile> get_file() {
    const auto id = in_.get<std::uint64_t>();
    const auto file = state_.files.find(id);
    in_.ok = in_.ok && (id == 0 || file != state_.files.end());
    return file == state_.files.end() ? nullptr : file->second;
  }

  std::shared_ptr<StagingFile> get_staging_file() {
    const auto id = in_.get<std::uint64_t>();
    std::shared_ptr<StagingFile> staged = id == 0 ? nullptr : staging_.recover_file(id);
    if (staged && format_ == 1) {
      staged->set_unchecked();
    }
    return staged;
  }

  template <class T>
  static T& get_or_create(std::shared_ptr<T>& pointer) {
    return *(pointer = pointer ? pointer : std::make_shared<T>());
  }

  RowReader in_;
  WorkspaceState& state_;
  StagingArea& staging_;
  const std::uint32_t format_;
};

}  // namespace

void JournalRows::record(const OverlayFile& file) {
  RowWriter{text_}(RowTag::file, file.id);
  file_fields(RowWriter{text_}, file);
  open_file_fields(RowWriter{text_}, file);
  later_file_fields(RowWriter{text_}, file);
}

void JournalRows::record(const OverlayFile& file, const WriteLayer& layer) {
  RowWriter{text_}(RowTag::layer, file.id, layer.generation, layer.size, layer.lower_limit,
                   id_of(layer.staged));
}

void JournalRows::record(const OverlayFile& file, const WriteLayer& layer, std::uint64_t offset,
                         const StagedExtent& extent) {
  RowWriter{text_}(RowTag::extent, file.id, layer.generation, offset, extent.length, id_of(extent.staged),
                   extent.position, file.modified);
}

void JournalRows::record(const StagingFile& staged, const ChecksummedRanges& ranges) {
  if (staged.is_unchecked()) {
    RowWriter{text_}(RowTag::unchecked, staged.id());
  } else if (!ranges.empty()) {
    RowWriter{text_}(RowTag::checksums, staged.id(), ranges);
  }
}

void JournalRows::record(const StagingFile& staged, const SpilledRange& range) {
  record_spilled(text_, staged, range);
  RowWriter{text_}(RowTag::no_checksums, staged.id(), range.position, range.end());
}

void JournalRows::record_with_checksums(const OverlayFile& file, const WriteLayer& layer,
                                        std::uint64_t offset, const StagedExtent& extent) {
  record(file, layer, offset, extent);
  record(*extent.staged, extent.staged->ranges_within(extent.position, extent.position + extent.length));
}

void JournalRows::record(const OverlayEntry& entry) {
  RowWriter{text_}(RowTag::entry, entry.path, id_of(entry.file));
  entry_fields(RowWriter{text_}, entry);
}

void JournalRows::record(const Change& change) {
  RowWriter{text_}(RowTag::change, change.serial, id_of(change.file));
  change_fields(RowWriter{text_}, change);
  later_change_fields(RowWriter{text_}, change);
  RowWriter{text_}(id_of(change.original));
}

void JournalRows::record(const PendingUpload& upload) {
  RowWriter{text_}(RowTag::upload, upload.to.write_id, upload.to.key, upload.id);
}

void JournalRows::record_with_layers(const OverlayFile& file) {
  record(file);
  for (const WriteLayer& layer : file.content.layers) {
    record(file, layer);
    for (const SpilledRange& range :
         layer.staged ? layer.staged->spilled_ranges() : std::vector<SpilledRange>()) {
      record_spilled(text_, *layer.staged, range);
    }
    for (const auto& [offset, extent] : layer.extents) {
      record_with_checksums(file, layer, offset, extent);
    }
  }
}

void JournalRows::record_notices(const WorkspaceState& state) {
  RowWriter{text_}(RowTag::notices, state.notices);
}

void JournalRows::record_all(const WorkspaceState& state) {
  RowWriter{text_}(RowTag::mount_id, state.mount_id);
  record_notices(state);
  for (const auto& [id, file] : state.files) {
    record_with_layers(*file);
  }
  for (const auto& [prefix, folder] : state.folders) {
    for (const auto& [key, entry] : folder.entries) {
      record(entry);
    }
  }
  for (const auto& [serial, change] : state.changes) {
    record(*change);
  }
  for (const auto& [attempt, upload] : state.uploads) {
    record(*upload);
  }
}

void JournalRows::record_removal(const OverlayFile& file) {
  RowWriter{text_}(RowTag::no_file, file.id);
}

void JournalRows::record_removal(const OverlayFile& file, const WriteLayer& layer) {
  RowWriter{text_}(RowTag::no_layer, file.id, layer.generation);
}

void JournalRows::record_removal(const OverlayEntry& entry) {
  RowWriter{text_}(RowTag::no_entry, entry.path);
}

void JournalRows::record_removal(const Change& change) {
  RowWriter{text_}(RowTag::no_change, change.serial);
}

void JournalRows::record_removal(const PendingUpload& upload) {
  RowWriter{text_}(RowTag::no_upload, upload.to.write_id);
}

Result<> apply_rows(std::string_view rows, WorkspaceState& state, StagingArea& staging,
                    std::uint32_t format) {
  return RowReplay(rows, state, staging, format).run()
             ? Result<>()
             : fail(ErrorKind::failed, "a row of the journal is malformed");
}

}  // namespace feedline::writing
