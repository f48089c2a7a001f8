// The keys that say how many workers train, and what their checkpoint holds.

#include <fmt/format.h>

#include "core/model/readers.h"

namespace detcheck {
namespace {

constexpr int kMostWorkers = 1024;

int read_below(const Field& field, int64_t least, int end) {
  if (field.whole(least) >= end) field.fail_expecting(fmt::format("from {} to {}", least, end - 1));
  return static_cast<int>(field.whole());
}

Switch read_switch(const Field& field, int workers) {
  if (!field.is<JsonTree::Object>()) {
    field.fail_expecting(R"(an object such as {"worker": 0, "step": 2, "before": "NODE", "to": 1})");
  }
  field.allow_keys({"worker", "step", "before", "to"});
  Switch read{read_below(field.required("worker"), 0, workers), field.required("step").whole(0),
              field.required("before").name(), read_below(field.required("to"), 0, workers)};
  if (read.to == read.worker) field.required("to").fail_expecting("another worker");
  return read;
}

}  // namespace

Workers read_workers(const Field& declaration) {
  if (!declaration.is<JsonTree::Object>()) declaration.fail_expecting(R"(an object such as {"count": 4})");
  const Field field = declaration.about("workers");
  field.allow_keys({"count", "mode", "schedule"});
  Workers workers{.line = field.line()};
  if (const auto count = field.find("count")) workers.count = read_below(*count, 1, kMostWorkers + 1);
  if (const auto mode = field.find("mode")) workers.is_async = mode->choice("mode", {"sync", "async"}) == 1;
  if (const auto schedule = field.find_set("schedule")) {
    if (!workers.is_async) schedule->fail(R"(`schedule` goes with "mode": "async")");
    workers.schedule.emplace();
    for (const Field& item : schedule->items()) workers.schedule->push_back(read_switch(item, workers.count));
  }
  return workers;
}

CheckpointRules read_checkpoint_rules(const Field& declaration) {
  if (!declaration.is<JsonTree::Object>()) declaration.fail_expecting(R"(an object such as {"shards": 2})");
  const Field field = declaration.about("checkpoint");
  field.allow_keys({"exclude", "shards"});
  CheckpointRules rules{.line = field.line()};
  if (const auto shards = field.find("shards")) rules.shards = shards->whole(1);
  if (const auto exclude = field.find_set("exclude")) {
    for (const Field& pattern : exclude->items()) rules.exclude.push_back(pattern.name());
  }
  return rules;
}

}  // namespace detcheck
