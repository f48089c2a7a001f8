#include "reports/secrets.h"

#include <algorithm>
#include <functional>
#include <regex>
#include <sstream>

#include "core/base/text.h"
#include "reports/fields.h"

namespace detcheck {
namespace {

using namespace std::string_view_literals;

constexpr std::string_view kQuoteInQuotes = R"('\'')";  // As a shell word spells it.
constexpr std::string_view kMask = "***";
// A shorter value may well be a word of the report too, so it is masked only in what the program printed.
constexpr size_t kShortestAnywhere = 8;
constexpr size_t kShortestInOutput = 3;

struct Span {
  size_t begin = 0;
  size_t end = 0;
};

bool is_word_letter(char letter) { return std::isalnum(static_cast<unsigned char>(letter)) != 0; }

// "--hf-token", "WANDB_API_KEY" and "clientSecret", but not "--tokenizer", "--key-dim" or "--password-file".
bool is_secret_name(const std::string& name) {
  static const std::regex word_break("([a-z0-9])([A-Z])|[-_.]+");
  static const std::regex secret(
      R"((^|.* )(key|pass|pw|pwd|pat|auth|authorization|sig|signature|dsn|cookie))"
      R"(|.*(token|(api|access|secret|private) ?keys?|secrets?|passw(or)?d|passphrase|credentials?)( \d+)?)"
      R"(|.*(secret|passw(or)?d|api key|access key|access token|auth token) .*)");
  static const std::regex harmless(
      R"(.* (file|path|dir|name)|(.* )?(bos|eos|pad|unk|sep|cls|mask|per) token)");
  const std::string words = lower_case(std::regex_replace(name, word_break, "$1 $2"));
  return std::regex_match(words, secret) && !std::regex_match(words, harmless);
}

// With a name such as "HF_TOKEN_WRITE" or "--wandbkey", only a value that looks made up by a machine.
bool is_secret(const std::string& name, const std::string& value) {
  static const std::regex hint("token|key|secret|pass|auth|cred", std::regex::icase);
  static const std::regex random(R"((?=.*\d)(?=.*[A-Za-z])[\w+=-]{12,512})");
  static const std::regex harmless("tokeniz", std::regex::icase);
  return is_secret_name(name) || (value.size() <= 512 && std::regex_match(value, random) &&
                                  std::regex_search(name, hint) && !std::regex_search(name, harmless));
}

void for_each_match(const std::string& text, const std::regex& pattern,
                    const std::function<void(const std::smatch&)>& visit) {
  std::for_each(std::sregex_iterator(text.begin(), text.end(), pattern), std::sregex_iterator(), visit);
}

// The secrets that their own form gives away. Repeats are bounded, as the regex library recurses on each.
std::vector<Span> recognisable_in(const std::string& text) {
  static const std::regex pattern(
      R"((?:://|(?:^|\s)(?:-u|--user)[ =]'?(?=[^\s@]{1,512}(?:\s|$)))[^\s/:@]{0,256}:((?!\d+/)[^\s']{1,2048}(?=@)|(?!\d+\b)[^\s'/@]{1,2048})|://([^\s/:@]{12,2048})@|\b(?:Bearer|Basic|Token) ([\w.~+/=-]{16,4096}))"
      R"(|\b((?:hf_|gh[pousr]_|github_pat_|glpat-|sk-|xox[abp]-)(?=[\w-]{0,255}[A-Z0-9])[\w-]{20,255}|AKIA[0-9A-Z]{16})\b)");
  std::vector<Span> spans;
  for_each_match(text, pattern, [&](const std::smatch& match) {
    for (size_t group = 1; group < match.size(); ++group) {
      const auto begin = static_cast<size_t>(match.position(group));
      if (match[group].matched) spans.push_back({begin, begin + match.length(group)});
    }
  });
  return spans;
}

// The quote that ends a quoted shell word.
size_t end_of_quotes(const std::string& text, size_t begin) {
  size_t end = text.find('\'', begin);
  while (end != std::string::npos && text.compare(end, kQuoteInQuotes.size(), kQuoteInQuotes) == 0)
    end = text.find('\'', end + kQuoteInQuotes.size());
  return std::min(end, text.size());
}

// The value that starts here. A quote that opens it stays outside.
Span value_at(const std::string& text, size_t begin, const char* enders) {
  for (const std::string_view quote : {kQuoteInQuotes, R"(\")"sv, "'"sv, "\""sv}) {
    if (text.compare(begin, quote.size(), quote) != 0) continue;
    begin += quote.size();
    return {begin,
            quote == "'" ? end_of_quotes(text, begin) : std::min(text.find(quote, begin), text.size())};
  }
  return {begin, std::min(text.find_first_of(enders, begin), text.size())};
}

// `api_key="VALUE"` and `'token': 'VALUE'`. Outside source code, the value need not be quoted.
std::vector<Span> values_of_fields(const std::string& text, bool is_source) {
  static const std::regex field(R"(\b([\w.-]{1,80})['"\]]{0,2} ?[=:] ?)");
  std::vector<Span> spans = recognisable_in(text);
  for_each_match(text, field, [&](const std::smatch& match) {
    const size_t begin = match.position() + match.length();
    const Span value = value_at(text, begin, " \t\r\n'\"&,;)");
    const bool is_one_line = text.find('\n', value.begin) >= value.end;
    const bool is_literal = !is_source || value.begin > begin;
    if (is_one_line && is_literal && value.end - value.begin >= kShortestAnywhere &&
        !equal_but_for_case(match.str(1), "key") && is_secret_name(match[1])) {
      spans.push_back(value);
    }
  });
  return spans;
}

// `--token VALUE`, `--token=VALUE`, `TOKEN=VALUE` and `A.TOKEN VALUE`, also inside a command for a shell or
// in a URL.
std::vector<Span> values_of_options(const std::string& line) {
  static const std::regex option(
      R"((?:^|[\s'"])(?:--?|(?=\w{1,80}\.))([\w.-]{1,80})(?=(['"]? +)(?!--|-\S{0,6}(?:\s|$)))|([\w.-]{1,80})=)");
  std::vector<Span> spans = values_of_fields(line, false);
  for_each_match(line, option, [&](const std::smatch& match) {
    const size_t begin = match.position() + match.length() + match.length(2);
    // The whole assignment may be one quoted word. In a command for a shell that masks too much, which is
    // safe.
    const size_t word = line.find_last_of(" '", match.position());
    const bool is_quoted = match[3].matched && word != std::string::npos && line[word] == '\'' &&
                           word + 1 == static_cast<size_t>(match.position());
    const Span first_word = value_at(line, begin, " \t\n'\"&");
    if (!is_secret(match[match[1].matched ? 1 : 3],
                   line.substr(first_word.begin, first_word.end - first_word.begin)))
      return;
    spans.push_back(first_word);
    if (is_quoted) spans.push_back({begin, end_of_quotes(line, begin)});
  });
  return spans;
}

std::string without(const std::string& text, std::vector<Span> spans) {
  std::ranges::sort(spans, {}, &Span::begin);
  std::string rest;
  size_t done = 0;
  for (const auto& [begin, end] : spans) {
    if (begin >= done && begin < end) rest.append(text, done, begin - done).append(kMask);
    if (begin < end) done = std::max(done, end);
  }
  return rest.append(text, done);
}

// Visits each text of a report; see reports/fields.h.
class EachText {
 public:
  static constexpr bool kReads = false;

  explicit EachText(std::function<void(std::string&)> change) : change_(std::move(change)) {}

  void operator()(const char* /*key*/, auto& field) { visit(field); }
  void required(const char* /*key*/, auto& field) { visit(field); }
  void or_null(const char* /*key*/, std::string& text) { visit(text); }
  static void derived(const char* /*key*/, auto /*value*/) {}
  static void check(bool /*holds*/, std::string_view /*complaint*/) {}

 private:
  void visit(std::string& text) { change_(text); }
  void visit(std::set<std::string>& texts) {
    std::vector<std::string> list(texts.begin(), texts.end());
    visit(list);
    texts = {list.begin(), list.end()};
  }
  template <class T>
  void visit(std::optional<T>& value) {
    if (value) visit(*value);
  }
  template <class T>
  void visit(T& value) {
    if constexpr (std::ranges::range<T>) {
      for (auto& item : value) visit(item);
    } else if constexpr (std::is_class_v<T>) {
      fields::describe(*this, value);
    }
  }

  std::function<void(std::string&)> change_;
};

}  // namespace

void Secrets::add_command_line(const std::string& line) {
  static const std::regex spelt_quote(R"('\\'')");
  for (const auto& [begin, end] : values_of_options(line)) {
    const std::string value = std::regex_replace(line.substr(begin, end - begin), spelt_quote, "'");
    values_.insert(value);
    // It may be a list, as --vary takes.
    std::istringstream items(value);
    for (std::string item; std::getline(items, item, ',');) values_.insert(item);
  }
}

void Secrets::add_environment(const char* const* entries) {
  for (; *entries != nullptr; ++entries) {
    const std::string entry = *entries;
    const std::string value = entry.substr(entry.find('=') + 1);
    add_command_line(value);
    if (entry.starts_with("PWD=") || !is_secret(entry.substr(0, entry.find('=')), value)) continue;
    // A key of several lines may be printed one line at a time.
    std::istringstream lines(value);
    for (std::string line; std::getline(lines, line);) values_.insert(line);
  }
}

std::string Secrets::without_values(std::string text, size_t shortest) const {
  std::vector<Span> spans;
  for (const std::string& value : values_) {
    if (value.size() < shortest) continue;
    for (size_t at = text.find(value); at != std::string::npos; at = text.find(value, at + 1)) {
      const size_t end = at + value.size();
      const bool is_whole_word = (at == 0 || !is_word_letter(text[at - 1])) && !is_word_letter(text[end]);
      if (is_whole_word || value.size() >= kShortestAnywhere) spans.push_back({at, end});
    }
  }
  return spans.empty() ? std::move(text) : without(text, spans);
}

std::string Secrets::masked(std::string text) const {
  text = without_values(std::move(text), kShortestInOutput);
  return without(text, values_of_fields(text, false));
}

void Secrets::mask(Report& report) const {
  for (std::string* line : {&report.command_line, &report.target})
    *line = without(*line, values_of_options(*line));
  report.last_output = masked(report.last_output);
  const auto mask_lines = [](std::optional<Listing>& listing) {
    if (!listing) return;
    for (std::string& line : listing->lines) line = without(line, values_of_fields(line, true));
  };
  for (Finding& finding : report.findings) {
    mask_lines(finding.listing);
    if (finding.counterpart) mask_lines(finding.counterpart->listing);
  }
  // The cells of a map are letters, and no text.
  std::vector<std::string> cells;
  if (report.map) {
    for (StepMap::Row& row : report.map->rows) cells.push_back(std::move(row.cells));
  }
  EachText each([&](std::string& text) { text = without_values(std::move(text), kShortestAnywhere); });
  fields::describe(each, report);
  for (size_t row = 0; row < cells.size(); ++row) report.map->rows[row].cells = std::move(cells[row]);
}

}  // namespace detcheck
