// This folder is feedline-kubeflow, which replaces the head and worker Pods of Kubeflow Trainer's data cache.
//
// The Pods share no secret, so they don't trust each other and form no cluster. Each plans the table for
// itself, which gives the same plan, and the head only tells each worker which share to decode.
#pragma once

#include "base/mutex.h"
#include "tables/service/decode_jobs.h"
#include "tables/service/table_provider.h"

namespace feedline::kubeflow {

/// One Pod's state in the group, as head or as worker. Thread-safe.
class PodGroup : public table::TableProvider {
 public:
  struct Options {
    bool is_head = false;
    table::LoadRequest request;
    std::vector<std::string> holders;  ///< Each is HOST:PORT.
    bool holds_all = false;            ///< The head has no workers.
  };

  PodGroup(table::TableContext& context, Options options);

  /// Why this Pod is not ready. Empty once it is.
  std::string problem();

  /// Handles the head's request to decode a share, and returns why this worker is not ready.
  std::string on_action(const std::string& type, const std::string& body);

  std::vector<std::string> names() override { return {options_.request.name}; }
  Result<std::shared_ptr<table::Table>> find_by_name(const std::string& name, const std::string& version,
                                                     const Cancel& cancel) override;
  Result<std::shared_ptr<table::Table>> find_by_id(const std::string& id, const Cancel& cancel) override;
  std::vector<table::RowLocation> locate(const table::Table& table, table::RowRange rows,
                                         const Cancel& cancel) override;

 private:
  void run(const Cancel& cancel);
  Result<> plan(const Cancel& cancel);
  Result<> decode_share(table::Table& table, cluster::MemberId holder, const Cancel& cancel);
  void poll_workers(const table::Table& table);
  void set_problem(std::string problem);

  table::TableContext& context_;
  const Options options_;

  Mutex mutex_;
  std::shared_ptr<table::Table> table_ FL_GUARDED_BY(mutex_);
  std::string problem_ FL_GUARDED_BY(mutex_) = "the table is being planned";
  // Shares are counted from 1, and 0 means none.
  cluster::MemberId assigned_share_ FL_GUARDED_BY(mutex_) = 0;
  cluster::MemberId decoded_share_ FL_GUARDED_BY(mutex_) = 0;
  std::vector<bool> is_up_ FL_GUARDED_BY(mutex_);  // For each holder.
  bool were_all_ready_ FL_GUARDED_BY(mutex_) = false;

  std::jthread thread_;
};

}  // namespace feedline::kubeflow
