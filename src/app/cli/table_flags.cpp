#include "app/cli/flags.h"

namespace feedline {

void add_table_commands(CommandLine& line) {
  auto& arguments = line.make_storage<TableArguments>();
  auto& as_json = line.make_storage<bool>();
  CLI::App& table = line.add_group("table", "Decode tables once, and serve them over Arrow Flight",
                                   "load chats s3://lake/chats");
  CLI::App& load = line.add_to(table, "load", "Load a table, or move it to its newest snapshot",
                               "chats s3://lake/chats --columns tokens --filter \"language = 'en'\"",
                               action_of(&Commands::load_table, arguments));
  load.add_option("NAME", arguments.name, "By which clients ask for it")->required();
  load.add_option("SOURCE", arguments.source,
                  "A file, folder or quoted glob of Parquet, Arrow or JSON Lines, an Iceberg folder or "
                  "metadata file, or with --catalog NAMESPACE.TABLE")
      ->required();
  add_repeated_flag(load, "--columns", arguments.columns, "Only these, with commas between them", "LIST");
  load.add_option("--filter", arguments.filter, "Only the rows that meet this condition, written as in SQL")
      ->type_name("EXPR");
  load.add_option("--snapshot", arguments.snapshot, "An Iceberg snapshot other than the current one")
      ->type_name("ID");
  load.add_option("--keep-for", arguments.keep_for, "Pin it for this long (default: until it is dropped)")
      ->type_name("TIME");
  CLI::Option* catalog =
      load.add_option("--catalog", arguments.catalog, "An Iceberg REST catalog")->type_name("URL");
  load.add_option("--warehouse", arguments.warehouse, "Of that catalog")->type_name("NAME")->needs(catalog);

  line.add_to(table, "list", "Show the loaded tables", "--json", action_of(&Commands::list_tables, as_json))
      .add_flag("--json", as_json, "For programs");
  line.add_to(table, "drop", "Remove a table, and free its space", "chats",
              action_of(&Commands::drop_table, arguments.name))
      .add_option("NAME", arguments.name)
      ->required();
}

}  // namespace feedline
