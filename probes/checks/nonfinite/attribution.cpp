#include "probes/checks/nonfinite/attribution.h"
#include "core/events/narrow_type.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <optional>

namespace detcheck {
namespace {

using Kind = Link::Kind;

std::string in_words(double value) {
  if (std::isinf(value)) return value > 0 ? "Inf" : "-Inf";
  return std::isnan(value) ? "NaN" : fmt::format("{:.6g}", value);
}

// The element of an operand that an elementwise op reads for this element of its result.
std::optional<double> operand_at(const Op& op, Inspector& inspector, size_t read, const Shape& shape,
                                 const Shape& element) {
  if (read >= op.reads.size() || broadcast(op.reads[read].shape, shape) != shape) return std::nullopt;
  const Shape strides = broadcast_strides(op.reads[read].shape, shape);
  int64_t position = 0;
  for (size_t axis = 0; axis < shape.size(); ++axis) position += element[axis] * strides[axis];
  return inspector.element({false, read}, position);
}

// Fills in the element at which the inspected op first made the link's value, and what it computed there.
// `repair` rids its operands of the NaNs and Infs that came from elsewhere.
void describe_element(const Op& op, Inspector& inspector, const Repair& repair, size_t write, int64_t at,
                      Link& link) {
  static const std::map<std::string, char> symbols = {
      {"add", '+'}, {"sub", '-'}, {"mul", '*'}, {"div", '/'}, {"pow", '^'}};
  constexpr std::array kFunctions = {"sqrt",  "rsqrt", "reciprocal", "exp",  "expm1", "log",
                                     "log1p", "log2",  "log10",      "acos", "asin",  "atanh"};
  const TensorUse& result = op.writes[write];
  link.element = coordinates_of(at, result.shape);
  if (link.use && !link.use->is_presumed && inspector.element({true, write}, at) > 0) link.use.reset();
  if (link.kind != Kind::Born && link.kind != Kind::InfToNan) return;

  const auto operand = [&](size_t read) {
    return operand_at(op, inspector, read, result.shape, *link.element);
  };
  const std::string& name = op.site->common_kernel;
  link.reduces_nothing = !op.reads.empty() && element_count(op.reads[0].shape) == 0;
  if (link.reduces_nothing) link.values = "it is given no elements";
  std::optional<double> wide;
  if (const auto symbol = symbols.find(name); symbol != symbols.end()) {
    link.operand = operand(0);
    const std::optional<double> right = operand(1);
    if (link.operand && right)
      link.values = fmt::format("{} {} {}", in_words(*link.operand), symbol->second, in_words(*right));
  } else if (std::ranges::count(kFunctions, name) > 0) {
    link.operand = operand(0);
    if (link.operand) link.values = fmt::format("{}({})", name, in_words(*link.operand));
  } else if (name == "cast") {
    wide = operand(0);
  }
  if (const std::optional<NarrowType> type = narrow_type_of(result); type && !result.dtype && wide) {
    link.is_overflow = link.overflows_float8 = std::isfinite(*wide);
    link.values = fmt::format("{} does not fit {}", in_words(*wide), type->name);
  }
  if ((link.nan && op.site->phase < Phase::Backward) || !result.dtype) return;

  if (!wide) wide = inspector.element_in_float64(repair, write, at);
  if (wide) link.is_overflow = std::isfinite(*wide);
  if (link.nan || !wide || !std::isfinite(*wide)) return;
  link.overflowed = result.dtype;
  // A sum may overflow on the way to a result that would fit.
  const bool fits = std::isfinite(Tensor::from_doubles(*result.dtype, {}, std::array{*wide}).at(0));
  link.values += fmt::format("{}{} {} {}", link.values.empty() ? "" : " = ", in_words(*wide),
                             fits ? "has terms that do not fit" : "does not fit", name_of(*result.dtype));
}

Kind kind_of_birth(const Op& op, bool nan) {
  switch (op.site->origin) {
    case Origin::Constant:
      return op.site->kernel == "outside" && element_count(op.writes[0].shape) > 1 ? Kind::Data
                                                                                   : Kind::Constant;
    case Origin::Data:
      return Kind::Data;
    case Origin::Allocation:
      return Kind::Allocation;
    case Origin::Received:
      return Kind::Received;
    case Origin::Computed:
    case Origin::Draw:
      break;
  }
  if (!op.has_infinite_argument && !(nan && op.has_nan_argument)) return Kind::Born;
  // A number that scales or updates is no mask, whatever its value.
  constexpr std::array kScaling = {"mul", "div", "pow", "addproduct", "addquotient", "lerp"};
  constexpr std::array kFilling = {"overwrite", "where", "pad", "scatter"};
  const std::string& name = op.site->common_kernel;
  if (op.reads.empty() || std::ranges::count(kFilling, name) > 0) return Kind::Constant;
  if (op.has_nan_argument || op.site->phase == Phase::Update) return Kind::Argument;
  if (nan) return Kind::Born;
  return std::ranges::count(kScaling, name) > 0 ? Kind::Argument : Kind::Constant;
}

std::shared_ptr<Link> make_link(Link link, Kind kind, bool nan, int64_t count, LinkPtr previous = nullptr) {
  link.kind = kind;
  link.nan = nan;
  link.count = count;
  link.previous = std::move(previous);
  // A mask may also be data, a logarithm of zeros and ones, or a product with Inf.
  const bool is_log = kind == Kind::Born && link.site->common_kernel == "log";
  if (!nan && (kind == Kind::Data || kind == Kind::Argument || is_log))
    link.use = std::make_shared<InfUse>(InfUse{.is_presumed = link.site->origin == Origin::Constant});
  return std::make_shared<Link>(std::move(link));
}

LinkPtr untested(const LinkPtr& link) {
  if (!link->tested) return link;
  Link copy = *link;
  copy.tested = false;
  return std::make_shared<Link>(std::move(copy));
}

ElementOrigins by_counts(const Op& op, const std::vector<LinkPtr>& incoming, const Digest& written,
                         Link here) {
  ElementOrigins origins;
  if (incoming.empty()) {
    here.tested = written.nans == 0 || written.infs == 0;
    if (written.nans > 0)
      origins.add_everywhere(make_link(here, kind_of_birth(op, true), true, written.nans));
    if (written.infs > 0)
      origins.add_everywhere(make_link(here, kind_of_birth(op, false), false, written.infs));
    return origins;
  }
  here.tested = false;
  const bool read_nan = std::ranges::any_of(op.reads, [](const auto& read) { return read.digest.nans > 0; });
  for (const LinkPtr& link : incoming) {
    if (link->nan ? read_nan : written.infs > 0) origins.add_everywhere(untested(link));
    if (!link->nan && !read_nan && written.nans > 0) {
      origins.add_everywhere(make_link(here, Kind::InfToNan, true, written.nans, link));
    }
  }
  return origins;
}

class Experiment {
 public:
  Experiment(const Op& op, const std::vector<ElementOrigins>& reads, Inspector& inspector)
      : op_(op), reads_(reads), inspector_(inspector) {
    for (size_t i = 0; i < reads.size(); ++i) {
      operand_sorts_.push_back(op.reads[i].digest.finite() ? Sorts() : inspector.sorts({false, i}));
      ElementOrigins::Set used = 0;
      for (int64_t element = 0; element < std::ssize(operand_sorts_[i]); ++element) {
        used |= links_at(i, element);
      }
      for (size_t bit = 0; bit < reads[i].links().size(); ++bit) {
        const LinkPtr& link = reads[i].links()[bit];
        if ((used >> bit & 1U) != 0 && std::ranges::count(incoming_, link) == 0) incoming_.push_back(link);
      }
      possible_ = possible_ && (op.reads[i].digest.finite() || used != 0);
    }
    for (size_t i = 0; i < op.writes.size(); ++i) {
      results_.push_back(op.writes[i].digest.finite() ? Sorts() : inspector.sorts({true, i}));
      possible_ = possible_ && (op.writes[i].digest.finite() || !results_.back().empty());
    }
  }

  std::optional<std::vector<ElementOrigins>> run(const Link& here) {
    std::vector<Sorts> born = results_;
    // Two stand-ins, since an op may have a pole at either: log(1 - x).
    for (const double stand_in : {1.0, 0.5}) {
      if (!possible_ || incoming_.empty() || !any_bad(born)) break;
      const std::vector<Sorts> repaired = replay(nullptr, stand_in);
      for (size_t i = 0; i < born.size() && possible_; ++i) {
        for (size_t at = 0; at < born[i].size(); ++at) {
          if (born[i][at] != Sort::Finite) born[i][at] = repaired[i][at];
        }
      }
    }
    std::vector<std::vector<Sorts>> alone;
    const bool is_plain = incoming_.size() == 1 && !any_bad(born);
    for (const LinkPtr& link : incoming_) {
      if (possible_) alone.push_back(is_plain ? results_ : replay(link.get(), 0.75));
    }
    if (!possible_) return std::nullopt;
    std::vector<ElementOrigins> origins;
    for (size_t i = 0; i < results_.size(); ++i) origins.push_back(mark(i, born[i], alone, here));
    return origins;
  }

 private:
  static bool any_bad(const std::vector<Sorts>& tensors) {
    return std::ranges::any_of(tensors, [](const Sorts& sorts) {
      return std::ranges::any_of(sorts, [](Sort sort) { return sort != Sort::Finite; });
    });
  }

  // A NaN belongs to the chains that ended in one, and an Inf to the others.
  ElementOrigins::Set links_at(size_t read, int64_t element) const {
    const Sort sort = operand_sorts_[read][element];
    if (sort == Sort::Finite) return 0;
    const ElementOrigins::Set marked = reads_[read].at(element);
    ElementOrigins::Set fitting = 0;
    for (size_t bit = 0; bit < reads_[read].links().size(); ++bit) {
      if (reads_[read].links()[bit]->nan == (sort == Sort::Nan)) fitting |= ElementOrigins::Set{1} << bit;
    }
    if ((marked & fitting) != 0) return marked & fitting;
    return fitting != 0 ? fitting : marked;
  }

  // Of every bad operand, but for the elements of one chain.
  Repair repair_for(const Link* kept, double stand_in) const {
    Repair repair{stand_in, operand_sorts_};
    for (size_t i = 0; i < operand_sorts_.size(); ++i) {
      ElementOrigins::Set keep = 0;
      for (size_t bit = 0; bit < reads_[i].links().size(); ++bit) {
        if (reads_[i].links()[bit].get() == kept) keep |= ElementOrigins::Set{1} << bit;
      }
      for (int64_t element = 0; keep != 0 && element < std::ssize(operand_sorts_[i]); ++element) {
        if ((links_at(i, element) & keep) != 0) repair.replaced[i][element] = Sort::Finite;
      }
    }
    return repair;
  }

  std::vector<Sorts> replay(const Link* kept, double stand_in) {
    std::vector<Sorts> sorts = inspector_.sorts_after(repair_for(kept, stand_in));
    sorts.resize(results_.size());
    for (size_t i = 0; i < sorts.size(); ++i) {
      if (results_[i].empty()) sorts[i] = {};
      possible_ = possible_ && sorts[i].size() == results_[i].size();
    }
    return sorts;
  }

  ElementOrigins mark(size_t write, const Sorts& born, const std::vector<std::vector<Sorts>>& alone,
                      const Link& here) {
    ElementOrigins origins;
    // The links that this op adds: a birth of Inf, a birth of NaN, then each chain's Inf turned to NaN.
    std::vector<std::shared_ptr<Link>> made(2 + incoming_.size());
    const auto add_made = [&](size_t which, size_t at) {
      if (!made[which]) {
        made[which] = which < 2 ? make_link(here, kind_of_birth(op_, which == 1), which == 1, 0)
                                : make_link(here, Kind::InfToNan, true, 0, incoming_[which - 2]);
        if (!made[which]->is_mask())
          describe_element(op_, inspector_, which < 2 ? repair_for(nullptr, 1) : Repair(), write,
                           static_cast<int64_t>(at), *made[which]);
      }
      ++made[which]->count;
      return origins.add(made[which]);
    };
    for (size_t at = 0; at < born.size(); ++at) {
      const Sort result = results_[write][at];
      if (result == Sort::Finite) continue;
      ElementOrigins::Set links = 0;
      const auto add_chain = [&](size_t i) {
        links |= result == Sort::Nan && !incoming_[i]->nan ? add_made(2 + i, at) : origins.add(incoming_[i]);
      };
      // Where the op gives this anyway, leaving a chain in proves nothing.
      if (born[at] == result) links = add_made(result == Sort::Nan ? 1 : 0, at);
      // First the chains that alone give this very result; else it takes several, as Inf - Inf does.
      for (const int pass : {0, 1, 2}) {
        if (links != 0) break;
        for (size_t i = 0; i < incoming_.size(); ++i) {
          const Sort by_itself = alone[i][write][at];
          if (pass == 2 || by_itself == result || (pass == 1 && by_itself != Sort::Finite)) add_chain(i);
        }
      }
      origins.set(static_cast<int64_t>(at), links);
    }
    return origins;
  }

  const Op& op_;
  const std::vector<ElementOrigins>& reads_;
  Inspector& inspector_;
  std::vector<Sorts> operand_sorts_;  // Only of those with bad elements.
  std::vector<Sorts> results_;
  std::vector<LinkPtr> incoming_;
  bool possible_ = true;
};

}  // namespace

std::vector<ElementOrigins> attribute(const Op& op, const std::vector<ElementOrigins>& reads,
                                      const Link& here, Inspector* inspector) {
  if (inspector != nullptr) {
    if (auto origins = Experiment(op, reads, *inspector).run(here)) return std::move(*origins);
  }
  std::vector<LinkPtr> incoming;
  for (const ElementOrigins& read : reads)
    incoming.insert(incoming.end(), read.links().begin(), read.links().end());
  std::vector<ElementOrigins> origins;
  for (const TensorUse& write : op.writes) {
    origins.push_back(write.digest.finite() ? ElementOrigins() : by_counts(op, incoming, write.digest, here));
  }
  return origins;
}

}  // namespace detcheck
