// `feedline pool`, which needs no daemon.
#pragma once

#include "app/commands/commands.h"

namespace feedline::kubernetes {

/// The arguments as they were typed. An update doesn't change the fields that are left out.
struct PoolArguments {
  std::string name;
  std::string name_space;
  std::string context;
  bool as_json = false;

  std::optional<std::uint32_t> min;
  std::optional<std::uint32_t> max;
  std::optional<std::string> cpu;
  std::optional<std::string> memory;
  std::optional<std::string> gpus;
  std::vector<std::string> resources;      ///< Each is NAME=AMOUNT.
  std::vector<std::string> node_selector;  ///< Each is LABEL=VALUE.
  std::vector<std::string> tolerations;    ///< Each is KEY[=VALUE][:EFFECT].
  std::vector<std::string> pull_secrets;
  std::vector<std::string> images;
  std::vector<std::string> sources;  ///< Each is [DIR=]SOURCE.
  std::optional<std::string> store;
  std::optional<std::string> secret;
  std::optional<std::string> service_account;
  std::optional<std::string> runtime_class;
  std::optional<std::string> queue;

  std::string job;
  std::string image;
  std::vector<std::string> command;
  std::vector<std::string> variables;  ///< Each is NAME=VALUE.
  std::uint32_t pods = 1;
  std::uint32_t retries = 0;
  bool follow = false;
  bool dry_run = false;
  bool force = false;
};

Result<> create_pool(const Commands& commands, const PoolArguments& arguments);
Result<> update_pool(const Commands& commands, const PoolArguments& arguments);
Result<> submit_job(const Commands& commands, const PoolArguments& arguments);
Result<> list_pools(const Commands& commands, const PoolArguments& arguments);
Result<> show_pool(const Commands& commands, const PoolArguments& arguments);
Result<> show_logs(const Commands& commands, const PoolArguments& arguments);
Result<> reboot_pool(const Commands& commands, const PoolArguments& arguments);
Result<> delete_pool(const Commands& commands, const PoolArguments& arguments);

}  // namespace feedline::kubernetes
