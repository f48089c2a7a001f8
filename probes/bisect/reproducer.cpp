#include "probes/bisect/reproducer.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/model/edit.h"
#include "core/model/pins.h"
#include "core/model/tensor_source.h"
#include "core/program/saved_state.h"

namespace detcheck {
namespace {

constexpr int64_t kMostSteps = 4096;  // Each step's inputs are held, and saved.
// Indices that point into a group make most of its trials invalid.
constexpr int kMostRowTrials = 80;
constexpr int kMostNodeTrials = 400;

bool is_finite(const Tensor& tensor) {
  for (int64_t at = 0; at < tensor.size(); ++at) {
    if (!std::isfinite(tensor.at(at))) return false;
  }
  return true;
}

// A mask must stay a constant, and a draw that is at fault must stay a draw.
bool can_freeze(const TensorSpec& input, const Finding& finding) {
  if (input.source == TensorSpec::Source::File) return true;
  if (input.is_drawn())
    return finding.kind != FindingKind::Nondeterministic || finding.site.node != input.name;
  return is_finite(input.values);
}

// Leaves the finding's own source as the only thing that varies, and its nodes' lines as they were.
void isolate(ModelDocument& document, const LoweredModel& lowered, const Finding& finding,
             const Report& report, uint64_t entropy) {
  const Pin own = finding.kind == FindingKind::Nondeterministic ? finding.site.pin : Pin();
  for (const Finding& other : report.findings) {
    const Pin& pin = other.site.pin;
    if (other.kind == FindingKind::Nondeterministic && pin != own && pin.kind == kKernelPin) {
      document.pin_kernel(pin.subject);
    }
  }
  for (const auto* list : {&lowered.program.init, &lowered.program.step}) {
    for (const Instruction& instruction : *list) {
      if (instruction.draws_unseeded() && instruction.site->pin != own) {
        document.pin_seed(instruction.site->node, static_cast<int64_t>(entropy));
      }
    }
  }
  const std::vector<const Node*> nodes = nodes_of(lowered.model);
  auto node = nodes.begin();
  for (const char* key : {"forward", "gradients", "update"}) {
    JsonTree* section = document.json().find(key);
    auto* items = section != nullptr ? section->as<JsonTree::Array>() : nullptr;
    if (items == nullptr) continue;
    for (JsonTree& item : *items) member_of(item, "source").value = (*node++)->source;
  }
}

// First, so that every rule of the model's own wins.
void default_to_reference(ModelDocument& document) {
  JsonTree& kernels = member_of(document.json(), "kernels");
  if (kernels.find("*") != nullptr) return;
  member_of(kernels, "*").value = std::string("reference");
  auto& rules = std::get<JsonTree::Object>(kernels.value);
  std::rotate(rules.begin(), rules.end() - 1, rules.end());
}

InputRow row_of(const Model& model, const std::string& name, int64_t step, int worker, int64_t row) {
  const TensorSpec& input = *std::ranges::find(model.inputs, name, &TensorSpec::name);
  if (!input.batch) return {name, step, row, row};
  const int64_t rows = TensorSource(model, input, 0).whole_shape()[0];
  const __int128 number = static_cast<__int128>(step) * model.workers.count + worker;
  return {name, step, row, static_cast<int64_t>((number % rows * *input.batch + row) % rows)};
}

}  // namespace

Reproducer::Reproducer(ModelDocument document, OpenModel open, const CheckOptions& options,
                       std::optional<Side> other_side)
    : document_(std::move(document)),
      model_(document_.to_model()),
      open_(std::move(open)),
      options_(options),
      other_side_(std::move(other_side)) {}

Reproducer::Recording Reproducer::record(const ModelDocument& document, RunSettings settings,
                                         int64_t first_step, bool results) const {
  const LoweredModel lowered(document.to_model());
  const int workers = lowered.model.workers.count;
  settings.side = options_.settings.side;
  settings.probes = ProbeLevel::Ops;
  settings.ops_from_step = first_step;
  settings.inspect = settings.snapshots = true;

  Recording recording;
  const std::unique_ptr<Target> target = open_(document);
  const std::unique_ptr<Run> run = target->start(settings);
  while (const Event* event = run->next()) {
    if (const auto start = event->began_with(); start && start->step == first_step) recording.start = start;
    const Op* op = event->op();
    if (op == nullptr || run->inspector() == nullptr || event->step < first_step) continue;
    if (!results && op->site->phase != Phase::Input) continue;
    const auto position = static_cast<size_t>((event->step - first_step) * workers + event->stream.worker);
    const auto slot = static_cast<Slot>(op->writes[0].storage);
    for (auto [name, end] = lowered.program.names.equal_range(slot); name != end; ++name) {
      std::vector<Tensor>& values = recording.values[name->second];
      values.resize(std::max(values.size(), position + 1));
      if (!values[position].has_storage()) values[position] = run->inspector()->result(0);
    }
  }
  stop_if_interrupted();
  // A run that ends at an invalid value leaves some workers without theirs. Any will do for those.
  for (auto& [name, values] : recording.values) {
    const Tensor any = values.back();
    values.resize((values.size() + workers - 1) / workers * workers);
    std::ranges::replace_if(
        values, [](const Tensor& value) { return !value.has_storage(); }, any);
  }
  return recording;
}

std::optional<Excerpt> Reproducer::cut(const Finding& finding, const Report& report, int64_t first_step,
                                       int64_t steps) {
  RunSettings settings{.steps = first_step + steps - model_.first_step};
  ModelDocument document = document_;
  if (finding.schedule) document.set_schedule(*finding.schedule);
  if (model_.workers.is_async) latest_.reset();
  for (const std::shared_ptr<const Snapshot>& known : {latest_, finding.began_with}) {
    const bool is_same_run = known && (!finding.began_with || known->entropy == finding.began_with->entropy);
    if (is_same_run && known->step <= first_step) settings.resume = known;
  }
  if (finding.began_with) settings.entropy = finding.began_with->entropy;
  if (finding.schedule) settings.entropy = 0;
  const Recording recording = record(document, settings, first_step, false);
  if (!recording.start) return std::nullopt;
  latest_ = recording.start;

  const LoweredModel lowered(document_.to_model());
  Excerpt excerpt{document, first_step, steps, model_.workers.count};
  excerpt.restores = first_step > model_.first_step || !model_.checkpoint.empty();
  for (size_t i = 0; i < lowered.program.variables.size(); ++i) {
    const Variable& variable = lowered.program.variables[i];
    excerpt.variables[saved_name(variable.name, variable.worker)] =
        latest_->backend->to_host(latest_->variables[i]);
  }
  for (const auto* section : {&model_.parameters, &model_.state}) {
    for (const TensorSpec& tensor : *section) {
      if (tensor.source == TensorSpec::Source::File) excerpt.filed.insert(tensor.name);
    }
  }
  for (const TensorSpec& input : model_.inputs) {
    if (!can_freeze(input, finding)) continue;
    const auto values = recording.values.find(input.name);
    if (values == recording.values.end() || std::ssize(values->second) < steps * excerpt.workers)
      return std::nullopt;
    excerpt.inputs[input.name] = values->second;
  }
  isolate(excerpt.document, lowered, finding, report, latest_->entropy);
  if (options_.settings.side.must_repeat()) default_to_reference(excerpt.document);
  return excerpt;
}

TrialResult Reproducer::attempt(const std::function<Excerpt()>& make, const Finding& finding) {
  ++trials_;
  if (options_.progress) options_.progress({trials_, "shrinking the model", std::nullopt, true});
  CheckOptions options = for_trials(options_);
  options.before_each = nullptr;
  options.settings.steps.reset();
  options.settings.ops_from_step = 0;
  options.verify = false;
  options.out = scratch_.path();
  try {
    const std::unique_ptr<Target> target = open_(ModelDocument::read(make().save(scratch_.path())));
    const bool takes_one_run = finding.kind == FindingKind::Nonfinite || finding.kind == FindingKind::Invalid;
    const Report report = finding.kind == FindingKind::Mismatch ? check_run(*target, options, {other_side_})
                          : takes_one_run                       ? check_once(*target, options, false)
                                                                : check_briefly(*target, options);
    stop_if_interrupted();
    if (shows(report, finding)) return TrialResult::Fails;
    return report.inconclusive.empty() ? TrialResult::Passes : TrialResult::Unknown;
  } catch (const Error&) {
    return TrialResult::Unknown;
  }
}

bool Reproducer::fails(const Excerpt& excerpt, const Finding& finding) {
  return attempt([&] { return excerpt; }, finding) == TrialResult::Fails;
}

std::optional<Excerpt> Reproducer::fewest_steps(const Finding& finding, const Report& report) {
  const bool has_place = !finding.site.op.empty() || finding.kind == FindingKind::Replica;
  if (!has_place || (finding.kind == FindingKind::Mismatch && !other_side_)) return std::nullopt;
  std::set<int64_t, std::greater<>> starts = {finding.step};
  for (const ChainLink& link : finding.chain) starts.insert(std::min(link.step, finding.step));
  // A run can start only where all its workers are between the same two steps.
  for (const Switch& one : finding.schedule.value_or(Schedule()))
    starts.insert(std::min(one.step, finding.step));
  if (model_.workers.is_async) starts.insert(model_.first_step);
  const int64_t end = model_.first_step + options_.settings.steps.value_or(model_.steps);
  for (const int64_t start : starts) {
    const int64_t most = std::min(end - start, kMostSteps);
    for (int64_t too_few = 0, steps = 1; too_few < most; too_few = steps, steps = std::min(2 * steps, most)) {
      std::optional<Excerpt> excerpt = cut(finding, report, start, steps);
      if (!excerpt) break;
      if (!fails(*excerpt, finding)) continue;
      while (steps - too_few > 1) {
        excerpt->steps = std::midpoint(too_few, steps);
        (fails(*excerpt, finding) ? steps : too_few) = excerpt->steps;
      }
      excerpt->steps = steps;
      return excerpt;
    }
  }
  return std::nullopt;
}

Excerpt Reproducer::fewest_rows(Excerpt excerpt, const Finding& finding) {
  const std::map<int64_t, std::vector<std::string>> groups = excerpt.row_groups();
  // The largest first: edges point at nodes, and those at graphs.
  for (auto group = groups.rbegin(); group != groups.rend(); ++group) {
    const auto trial = [&](const Subset& rows) {
      if (rows.empty()) return TrialResult::Passes;
      return attempt([&] { return excerpt.with_rows(group->second, rows); }, finding);
    };
    DeltaSearch search(group->first, trial, {.doubts_passes = false, .most_trials = kMostRowTrials});
    excerpt = excerpt.with_rows(group->second, search.minimal_sets(1).front());
  }
  return excerpt;
}

Excerpt Reproducer::fewest_nodes(const Excerpt& excerpt, const Finding& finding) {
  const ModelDocument saved = ModelDocument::read(excerpt.save(scratch_.path()));
  const Model model = saved.to_model();
  const Excerpt::ByStep results = record(saved, {}, excerpt.first_step, true).values;
  const std::vector<const Node*> nodes = nodes_of(model);
  const auto keeping = [&](const Subset& kept) { return excerpt.with_nodes(model, kept, results); };
  const auto trial = [&](const Subset& kept) { return attempt([&] { return keeping(kept); }, finding); };
  if (trial(all_of(nodes.size())) != TrialResult::Fails) return excerpt;
  DeltaSearch search(nodes.size(), trial, {.doubts_passes = false, .most_trials = kMostNodeTrials});
  return keeping(search.minimal_sets(1).front());
}

std::optional<InputRow> Reproducer::row_behind(const Excerpt& excerpt, const Finding& finding) {
  if (finding.kind != FindingKind::Nonfinite && finding.kind != FindingKind::Invalid) return std::nullopt;
  for (const ChainLink& link : finding.chain) {
    const bool is_at_fault = link.site.node == finding.site.node && link.site.phase == Phase::Input;
    if (is_at_fault && link.element && !link.element->empty()) {
      return row_of(model_, link.site.node, link.step, finding.stream, link.element->front());
    }
  }
  const auto batched = std::ranges::find_if(model_.inputs, [&](const TensorSpec& input) {
    return input.batch.value_or(0) > 1 && excerpt.inputs.contains(input.name);
  });
  // Once gradients are averaged, a fault no longer says whose row it came from.
  const bool is_mixed = finding.schedule || (excerpt.workers > 1 && finding.site.phase > Phase::Backward);
  if (excerpt.steps > 1 || is_mixed || batched == model_.inputs.end()) return std::nullopt;

  const std::vector<std::string> names = excerpt.row_groups().at(*batched->batch);
  const auto result_of = [&](const Subset& rows) {
    return attempt([&] { return excerpt.with_rows(names, rows); }, finding);
  };
  Subset rows = all_of(*batched->batch);
  bool others_pass = false;
  while (rows.size() > 1) {
    Subset second(rows.begin() + std::ssize(rows) / 2, rows.end());
    rows.resize(rows.size() / 2);
    const TrialResult first = result_of(rows);
    if (first == TrialResult::Fails && others_pass) continue;
    const TrialResult other = result_of(second);
    if (first != TrialResult::Fails && other != TrialResult::Fails) return std::nullopt;
    others_pass = others_pass || first == TrialResult::Passes || other == TrialResult::Passes;
    if (first != TrialResult::Fails) rows = std::move(second);
  }
  if (!others_pass) return std::nullopt;
  return row_of(model_, batched->name, excerpt.first_step, finding.stream, static_cast<int64_t>(rows[0]));
}

std::filesystem::path Reproducer::save(const Excerpt& excerpt, const Finding& finding) const {
  std::filesystem::path folder = options_.out / id_of(finding);
  // The model may itself be a reproducer, or read the data of one.
  while (document_.reads_from(folder)) folder += "-again";
  std::filesystem::path saved;
  write_beside_others(folder, [&](const std::filesystem::path& own) { saved = excerpt.save(own); });
  return saved;
}

void add_reproducers(Reproducer& reproducer, Report& report) try {
  for (Finding& finding : report.findings) {
    const std::optional<Excerpt> excerpt =
        is_error(finding) ? reproducer.fewest_steps(finding, report) : std::nullopt;
    if (!excerpt) continue;
    finding.row = reproducer.row_behind(*excerpt, finding);
    finding.reproducer = reproducer.save(*excerpt, finding).string();
  }
} catch (const NoMoreRuns&) {
  // The findings stand without their reproducers.
}

}  // namespace detcheck
