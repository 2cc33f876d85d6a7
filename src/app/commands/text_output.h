// What the commands print for people.
#pragma once

#include <deque>
#include <string>

#include "control/control_messages.h"

namespace feedline {

/// Lays rows out as a table, in which each column is as wide as its longest cell.
std::string as_columns(const std::vector<std::vector<std::string>>& rows);

std::string progress_as_text(const Progress& progress);
std::string tables_as_text(const TableList& list);
std::string sources_as_text(const SourceList& list);
std::string volumes_as_text(const VolumeList& list);
std::string images_as_text(const ImageList& list);

/// Draws on standard error, if that is a terminal, and clears its line when destroyed.
class ProgressBar {
 public:
  ProgressBar() = default;
  ProgressBar(ProgressBar&&) = delete;
  ~ProgressBar();

  void show(const Progress& progress);

 private:
  struct Sample {
    Instant time;
    std::uint64_t done_bytes;
  };

  std::deque<Sample> recent_;
};

}  // namespace feedline
