// What the commands print with `--json`.
#pragma once

#include "control/control_messages.h"

namespace feedline {

std::string status_as_json(const DaemonStatus& status);
std::string sources_as_json(const SourceList& list);
std::string tables_as_json(const TableList& list);
std::string volumes_as_json(const VolumeList& list);
std::string images_as_json(const ImageList& list);
std::string unsent_as_json(const UnsentList& list);
std::string variables_as_json(const Environment& variables);
std::string progress_as_json(const Progress& progress);  ///< One line.

}  // namespace feedline
