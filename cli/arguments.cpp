#include "cli/arguments.h"

#include <CLI/CLI.hpp>
#include <algorithm>
#include <limits>

#include "cli/completion.h"
#include "cli/terminal.h"
#include "core/base/error.h"
#include "core/base/text.h"

namespace detcheck {
namespace {

CLI::Validator at_least(int64_t least, int64_t most = std::numeric_limits<int>::max()) {
  return CLI::Range(least, most).description("");
}

CLI::Validator one_of(const std::vector<std::string>& choices) {
  return CLI::IsMember(choices, CLI::ignore_case);
}

CLI::App& add_command(CLI::App& app, const std::string& name, const std::string& job,
                      const std::vector<std::string>& examples) {
  std::string footer = examples.size() == 1 ? "Example:" : "Examples:";
  for (const std::string& example : examples)
    footer.append("\n  detcheck ").append(name).append(example.empty() ? "" : " ").append(example);
  return *app.add_subcommand(name, job)->footer(footer);
}

CLI::Option* add_list(CLI::App& command, const std::string& name, std::vector<std::string>& items,
                      const std::string& help) {
  return command.add_option(name, items, help)->type_name("KEY=VALUE")->allow_extra_args(false);
}

void add_target_options(CLI::App& command, Arguments& arguments) {
  command.add_option("model", arguments.files, "A model file; or give a program after --")->type_name("FILE");
  command.add_option("--device", arguments.device, "Where ops run: cpu (the default), cuda or cuda:N")
      ->type_name("DEVICE");
  command
      .add_option("--kernels", arguments.kernels,
                  "The usual ones (the default), a framework's that repeat, or detcheck's")
      ->transform(one_of({"native", "deterministic", "reference"}));
  command.add_option("--threads", arguments.threads, "Threads for each op (default: every core)")
      ->check(at_least(1, kMostThreads));
  command.add_option("--isa", arguments.isa, "Instruction set (default: the best here)")
      ->transform(one_of({"scalar", "avx2", "avx512", "neon"}));
  add_list(command, "--set", arguments.set, "Change a key of the model file");
  command.add_option("--steps", arguments.steps, "Stop after this many steps")->check(at_least(1));
  command.add_option("--from-step", arguments.from_step, "Start per-op probes at this step")
      ->check(at_least(0));
  command.add_option("--max-runs", arguments.max_runs, "Make no more runs than this")->check(at_least(1));
  command.add_option("--before-each", arguments.before_each, "A shell command to run before each run")
      ->type_name("COMMAND");
  command.add_flag("--in-place", arguments.in_place,
                   "Let a program replace and remove existing files for good");
  command.add_flag("--show-output", arguments.show_output, "Show a program's output as it comes");
  command
      .add_option("--timeout", arguments.timeout,
                  "End a run of a program that makes no progress for this long")
      ->check(CLI::Range(0.001, 1e9).description(""))
      ->type_name("SECONDS");
}

void add_format_options(CLI::App& command, Arguments& arguments) {
  command.add_option("--json", arguments.json, "Also write the report as JSON")->type_name("FILE");
  command.add_option("--html", arguments.html, "Also write it as one page for a browser")->type_name("FILE");
  command.add_option("--junit", arguments.junit, "Also write it as JUnit XML")->type_name("FILE");
  command.add_option("--markdown", arguments.markdown, "Also write it as Markdown")->type_name("FILE");
  command.add_option("--fail-on", arguments.fail_on, "The least severity that exits 1 (default: error)")
      ->transform(one_of({"error", "warning", "never"}));
}

void add_report_options(CLI::App& command, Arguments& arguments) {
  add_format_options(command, arguments);
  command.add_option("--out", arguments.out, "For fixed models and reproducers (default: detcheck-out)")
      ->type_name("DIR");
  command.add_option("--allow", arguments.allow, "A file of finding ids to accept")->type_name("FILE");
  command.add_flag("--git-bisect")->description("Exit 125, not 2, if the check could not run");
}

void add_run(CLI::App& app, Arguments& arguments) {
  CLI::App& run = add_command(
      app, "run", "Run twice, name every source of nondeterminism, NaN and Inf, and prove the fix",
      {"model.json --html report.html", "model.json --against threads=1", "-- python train.py --epochs 1"});
  add_target_options(run, arguments);
  run.get_option("model")->description("One or more model files; or give a program after --");
  CLI::Option* runs =
      run.add_option("--runs", arguments.runs, "Runs to compare (default: 2)")->check(at_least(2, 1000));
  run.add_flag("--no-verify", arguments.no_verify, "Do not run again to prove the fix");
  run.add_flag("--no-provoke", arguments.no_provoke, "Count only differences that happen by themselves");
  CLI::Option* against = add_list(
      run, "--against", arguments.against,
      "Also compare with another device, threads, isa, kernels, precision, model keys, or compile=off");
  run.add_flag("--bitwise", arguments.bitwise, "With --against, make any differing bit an error");
  CLI::Option* baseline =
      run.add_option("--baseline", arguments.baseline, "A trace that the run must match bit for bit")
          ->type_name("TRACE");
  run.add_option("--only", arguments.only, "Run once: for NaN and Inf alone, or replaying each op too")
      ->transform(one_of({"nonfinite", "replay"}))
      ->excludes(runs, against, baseline);
  add_report_options(run, arguments);
}

void add_record(CLI::App& app, Arguments& arguments) {
  CLI::App& record = add_command(
      app, "record", "Run once, and keep its losses, a trace or its final tensors",
      {"model.json --probe ops --trace main.trace", "--probe replay --trace shared/ -- python train.py"});
  add_target_options(record, arguments);
  record.add_option("--probe", arguments.probe, "How closely to watch (default: gradients)")
      ->transform(one_of({"none", "gradients", "ops", "replay"}));
  record
      .add_option("--trace", arguments.trace, "Write the run's events, for `diff`, `report` and --baseline")
      ->type_name("FILE|FOLDER/");
  record.add_option("--save", arguments.save, "Write a model's final tensors")->type_name("FILE.safetensors");
  add_report_options(record, arguments);
}

void add_bisect(CLI::App& app, Arguments& arguments) {
  CLI::App& bisect =
      add_command(app, "bisect", "Shrink a failing model, or find the fewest nodes or settings at fault",
                  {"model.json --pin kernel=reference",
                   "model.json --vary optimizer.lr=0.01,10 --vary precision=float32,mixed_float16"});
  add_target_options(bisect, arguments);
  CLI::Option* pin = bisect.add_option("--pin", arguments.pin, "Find the fewest nodes to change for a pass")
                         ->transform(one_of({"kernel=reference", "device=cpu", "precision=float32"}));
  add_list(bisect, "--vary", arguments.vary, "Find the fewest of these settings that make it fail")
      ->type_name("KEY=GOOD,BAD")
      ->excludes(pin);
  bisect.add_flag("--no-provoke", arguments.no_provoke, "Count only differences that happen by themselves");
  add_report_options(bisect, arguments);
}

void add_resume(CLI::App& app, Arguments& arguments) {
  CLI::App& resume =
      add_command(app, "resume", "Find what stopping, saving and restoring changes",
                  {"model.json --at 5", "--resumed \"python train.py --resume\" -- python train.py"});
  add_target_options(resume, arguments);
  resume.remove_option(resume.get_option("--from-step"));
  resume.get_option("--kernels")->description("For a model file, the default is reference");
  resume.add_option("--at", arguments.at, "Stop a model before this step (default: half way)")
      ->type_name("STEP");
  resume.add_option("--resumed", arguments.resumed, "A shell command that resumes the program")
      ->type_name("COMMAND");
  resume.add_flag("--no-verify", arguments.no_verify, "Make no run beyond the two that are compared");
  add_report_options(resume, arguments);
}

void add_compare(CLI::App& app, Arguments& arguments) {
  CLI::App& compare =
      add_command(app, "compare", "Tell whether two PyTorch programs differ by more than rounding, and where",
                  {"--reference \"python train.py --fp32\" -- python train.py --fused"});
  add_target_options(compare, arguments);
  for (const char* name : {"--from-step", "--set", "--device"})
    compare.remove_option(compare.get_option(name));
  compare.get_option("model")->group("");
  compare.get_option("--steps")->description("Stop after this many steps (default: 3)");
  compare
      .add_option("--reference", arguments.reference, "A shell command that runs the program that is right")
      ->required()
      ->type_name("COMMAND");
  compare.add_option("--map", arguments.map, "JSON: the reference's names of modules, by this program's")
      ->type_name("FILE");
  compare.add_flag("--no-verify", arguments.no_verify, "Make no run beyond the three that it needs");
  add_report_options(compare, arguments);
}

void add_watch(CLI::App& app, Arguments& arguments) {
  CLI::App& watch =
      add_command(app, "watch", "Run a PyTorch job once, and explain a NaN or a spike when it comes",
                  {"--html report.html -- python train.py"});
  watch.add_option("model", arguments.files)->group("");
  watch.add_flag("--stop", arguments.stop, "End the job before the update of a bad step");
  watch
      .add_option("--capsule-size", arguments.capsule_size,
                  "The most that a capsule may take (default: 2GiB)")
      ->transform(CLI::AsSizeValue(true).description(""))
      ->check(at_least(0, std::numeric_limits<int64_t>::max()))
      ->type_name("SIZE");
  add_report_options(watch, arguments);
  watch.get_option("--out")->description("For capsules (default: detcheck-out)");
}

void add_diff(CLI::App& app, Arguments& arguments) {
  CLI::App& diff =
      add_command(app, "diff", "Compare two traces, or two checkpoints", {"main.trace branch.trace"});
  diff.add_option("files", arguments.files, "Two files or folders from `record --trace`, or two checkpoints")
      ->required()
      ->expected(2)
      ->type_name("FILE");
  diff.add_flag("--bitwise", arguments.bitwise, "Also fail on a differing op whose result reaches nothing");
  diff.add_option("--python", arguments.python, "Reads PyTorch and TensorFlow checkpoints (default: python3)")
      ->type_name("PROGRAM");
  add_report_options(diff, arguments);
}

void add_report(CLI::App& app, Arguments& arguments) {
  CLI::App& report = add_command(app, "report", "Show saved reports again, or judge the traces of a job",
                                 {"report.json --html report.html", "main.trace --json main.json"});
  report
      .add_option("reports", arguments.files, "Files from --json, or a file or folder from `record --trace`")
      ->required()
      ->type_name("FILE");
  add_format_options(report, arguments);
  report.add_option("--allow", arguments.allow, "A file of finding ids to accept in traces")
      ->type_name("FILE");
}

void add_import(CLI::App& app, Arguments& arguments) {
  CLI::App& import = add_command(app, "import", "Write a model file that trains an ONNX model",
                                 {"net.onnx -o model.json --loss cross-entropy"});
  import.add_option("model", arguments.files, "An ONNX file")->required()->expected(1)->type_name("FILE");
  import
      .add_option("-o,--output", arguments.import_to, "The model file (default: the same name, with .json)")
      ->type_name("FILE");
  const auto pass_on = [&](const std::string& name, const std::string& type, const std::string& help) {
    const auto add = [&arguments, name](const std::string& value) {
      arguments.import_options.push_back(name + "=" + value);
    };
    return import.add_option("--" + name)->description(help)->type_name(type)->each(add);
  };
  pass_on("loss", "LOSS", "mse[:OUTPUT], cross-entropy[:OUTPUT], none, or an output that is the loss");
  pass_on("optimizer", "TYPE", "SGD, Adam (the default), AdamW, RMSprop, Adagrad, LAMB or none");
  pass_on("lr", "NUMBER", "The learning rate (default: the optimizer's)");
  pass_on("steps", "N", "Steps to train for (default: 3)")->check(at_least(1));
  pass_on("batch", "N", "The size of each input's first axis, where it is free (default: 4)")
      ->check(at_least(1));
  pass_on("dim", "NAME=SIZE", "The size of another free axis (default: 32)")->take_all();
  pass_on("data", "INPUT=FILE[:KEY]", "Read an input, or `target`, from a file (default: made up)")
      ->take_all();
  pass_on("freeze", "GLOB", "Weights not to train")->take_all();
  import.add_option("--python", arguments.python, "Has the onnx package (default: python3)")
      ->type_name("PROGRAM");
}

void add_init(CLI::App& app, Arguments& arguments) {
  CLI::App& init = add_command(app, "init", "Write a small model file to start from", {"starter.json"});
  init.add_option("file", arguments.files, "A new file (default: model.json)")
      ->expected(0, 1)
      ->type_name("FILE");
}

void add_ops(CLI::App& app, Arguments& arguments) {
  CLI::App& ops =
      add_command(app, "ops", "List each op's kernels, and what can change its bits", {"--json ops.json"});
  ops.add_option("--json", arguments.json, "Also write the list as JSON")->type_name("FILE");
}

void add_selftest(CLI::App& app, Arguments& arguments) {
  CLI::App& selftest =
      add_command(app, "selftest", "Check the reference kernels on this machine's devices", {"--device cpu"});
  selftest.add_option("--device", arguments.device, "Check only this one")->type_name("DEVICE");
  selftest.add_option("--json", arguments.json, "Also write the results as JSON")->type_name("FILE");
}

std::vector<Completion> completions_of(const CLI::App& app) {
  std::vector<Completion> completions(1);
  for (const CLI::App* command : app.get_subcommands({})) {
    completions[0].words.push_back(command->get_name());
    Completion options{command->get_name()};
    for (const CLI::Option* option : command->get_options()) {
      if (option->get_lnames().empty()) continue;
      options.words.push_back("--" + option->get_lnames()[0]);
      // As in TEXT:{error,warning,never}.
      const std::string type = option->get_type_name();
      if (const size_t brace = type.find('{'); brace != std::string::npos) {
        completions.push_back({options.after + " " + options.words.back(),
                               CLI::detail::split(type.substr(brace + 1, type.size() - brace - 2), ',')});
      }
    }
    completions.push_back(std::move(options));
  }
  return completions;
}

}  // namespace

std::optional<Arguments> parse_arguments(std::span<const std::string> words) {
  Arguments arguments;
  arguments.words.assign(words.begin(), words.end());
  CLI::App app("Finds why a training run does not repeat, or turns to NaN.", "detcheck");
  app.set_version_flag("--version", "detcheck " DETCHECK_VERSION);
  app.require_subcommand(1);
  app.footer(
      "Examples:\n  detcheck run model.json\n  detcheck run -- python train.py\n"
      "Exit status: 0 pass, 1 a fault was found, 2 the check could not run or was inconclusive.");
  add_run(app, arguments);
  add_record(app, arguments);
  add_bisect(app, arguments);
  add_resume(app, arguments);
  add_compare(app, arguments);
  add_watch(app, arguments);
  add_diff(app, arguments);
  add_report(app, arguments);
  add_import(app, arguments);
  add_init(app, arguments);
  add_ops(app, arguments);
  add_selftest(app, arguments);
  add_command(app, "completion", "Print a script that completes detcheck's words in bash or zsh", {""});

  std::vector<std::string> commands;
  for (const CLI::App* command : app.get_subcommands({})) commands.push_back(command->get_name());
  if (!words.empty() && !words[0].starts_with('-') && std::ranges::count(commands, words[0]) == 0) {
    throw Error("unknown command `" + words[0] + "`" + suggest_nearest(words[0], commands));
  }
  const auto dashes = std::ranges::find(words, "--");
  if (dashes != words.end()) arguments.program.assign(dashes + 1, words.end());
  try {
    app.parse(std::vector<std::string>(std::make_reverse_iterator(dashes), words.rend()));
  } catch (const CLI::Success& request) {
    app.exit(request);
    return std::nullopt;
  } catch (const CLI::ParseError& error) {
    throw Error(std::string(error.what()) + "; see `detcheck --help`");
  }
  arguments.command = app.get_subcommands().front()->get_name();
  if (!arguments.program.empty() && app.get_subcommands().front()->get_option_no_throw("model") == nullptr) {
    throw Error("`" + arguments.command + "` runs no program");
  }
  if (arguments.command == "completion") {
    print(completion_script(completions_of(app)));
    return std::nullopt;
  }
  arguments.device = lower_case(arguments.device);
  return arguments;
}

}  // namespace detcheck
