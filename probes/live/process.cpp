#include "probes/live/process.h"

#include <sys/socket.h>
#include <sys/utsname.h>

#include <algorithm>
#include <array>

#include "core/base/demangle.h"
#include "probes/live/codec.h"

namespace detcheck {
namespace {

using namespace protocol;

bool send_all(int socket, std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t sent = TEMP_FAILURE_RETRY(send(socket, bytes.data(), bytes.size(), MSG_NOSIGNAL));
    if (sent < 0) return false;
    bytes.remove_prefix(sent);
  }
  return true;
}

KernelLaunch launch_of(const Launched& launched) {
  const std::vector<int64_t>& sizes = launched.sizes;
  return {.name = demangled(launched.name.c_str()),
          .grid = {sizes.at(0), sizes.at(1), sizes.at(2)},
          .block = {sizes.at(3), sizes.at(4), sizes.at(5)},
          .stream = launched.stream,
          .step = launched.step};
}

std::vector<Sorts> sorts_in(const Reply& reply) {
  std::vector<Sorts> all;
  for (const std::string& bytes : reply.sorts) {
    const auto* first = reinterpret_cast<const Sort*>(bytes.data());
    all.emplace_back(first, first + bytes.size());
  }
  return all;
}

ReplayRepaired request_for(const Repair& repair, size_t write, std::optional<int64_t> element) {
  ReplayRepaired request{repair.stand_in, {}, static_cast<int>(write), element};
  for (const Sorts& sorts : repair.replaced)
    request.replaced.emplace_back(reinterpret_cast<const char*>(sorts.data()), sorts.size());
  return request;
}

}  // namespace

std::string host_name() {
  utsname system{};
  uname(&system);
  return system.nodename;
}

void Process::receive() {
  received_.erase(0, received_.size() - untaken_.size());
  std::array<char, 1 << 17> bytes;
  const ssize_t size = TEMP_FAILURE_RETRY(recv(socket_.get(), bytes.data(), bytes.size(), 0));
  if (size > 0) {
    received_.append(bytes.data(), size);
  } else {
    socket_ = Descriptor();
  }
  untaken_ = received_;
}

std::optional<Message> Process::take_message() {
  const std::optional<std::string_view> bytes = protocol::take_message(untaken_);
  if (!bytes) return std::nullopt;
  return Decoder(message_ = *bytes, *sites_).taken<Message>();
}

Event* Process::next() {
  if (std::exchange(paused_, false)) send(Resume{});
  while (std::optional<Message> message = take_message()) {
    auto* observed = std::get_if<Observed>(&*message);
    if (observed == nullptr) {
      take_note(*message);
    } else if (is_dismissed_) {
      if (observed->is_paused) send(Resume{});
    } else {
      paused_ = observed->is_paused;
      thread_stream_ = observed->thread_stream;
      event_ = event_of(std::move(*observed), number_);
      state_.has_probes =
          state_.has_probes || event_.as<Probe>() != nullptr || event_.as<AbandonedLoss>() != nullptr;
      state_.has_steps = state_.has_steps || (event_.as<StepEnd>() != nullptr && !state_.stepless);
      return &event_;
    }
  }
  return nullptr;
}

std::optional<Vitals> Process::next_vitals() {
  while (std::optional<Message> message = take_message()) {
    if (auto* vitals = std::get_if<Vitals>(&*message)) {
      state_.has_probes = state_.has_steps = true;
      return std::move(*vitals);
    }
    take_note(*message);
  }
  return std::nullopt;
}

pid_t Process::id() const {
  ucred peer{};
  socklen_t size = sizeof peer;
  getsockopt(socket_.get(), SOL_SOCKET, SO_PEERCRED, &peer, &size);
  return peer.pid;
}

void Process::dismiss() {
  if (std::exchange(is_dismissed_, true)) return;
  if (std::exchange(paused_, false) || state_.stopped) send(Exit{});
}

void Process::take_note(Message& message) {
  if (auto* site = std::get_if<Site>(&message)) {
    sites_->push_back(intern(std::move(*site)));
  } else if (is_dismissed_) {
    if (std::holds_alternative<Stopped>(message)) send(Exit{});
  } else if (auto* hello = std::get_if<Hello>(&message)) {
    if (hello->version != kVersion)
      throw Error("the program has loaded the probe of another version of detcheck");
    state_.hello = std::move(*hello);
  } else if (auto* outcome = std::get_if<Outcome>(&message)) {
    state_.outcome = std::move(*outcome);
  } else if (const auto* launched = std::get_if<Launched>(&message)) {
    state_.launches.by_site[launched->site].push_back(launch_of(*launched));
  } else if (auto* refusal = std::get_if<Refusal>(&message)) {
    state_.refusal = std::move(refusal->reason);
  } else if (std::holds_alternative<Stepless>(message)) {
    state_.stepless = true;
  } else {
    state_.stopped = std::holds_alternative<Stopped>(message);
    state_.finished = true;
  }
}

// A process that has died is noticed by the next receive().
void Process::send(const Request& request) {
  ByteWriter body;
  put(body, request);
  ByteWriter header;
  header.put(body.bytes().size());
  if (send_all(socket_.get(), header.bytes())) send_all(socket_.get(), body.bytes());
}

Reply Process::ask(const Request& request) {
  send(request);
  return await_reply();
}

Reply Process::await_reply() {
  std::optional<Message> reply;
  while (!(reply = take_message()) && socket_.get() >= 0) receive();
  if (const auto* refusal = reply ? std::get_if<Refusal>(&*reply) : nullptr)
    throw Error(state_.refusal = refusal->reason);
  if (!reply || !std::holds_alternative<Reply>(*reply))
    throw Error("the program died while one of its ops was being inspected");
  return std::get<Reply>(std::move(*reply));
}

std::vector<Tensor> Process::ask_for_tensors(const Request& request) {
  std::vector<Tensor> tensors;
  std::ranges::transform(ask(request).tensors, std::back_inserter(tensors), tensor_of);
  return tensors;
}

Tensor Process::operand(size_t read) { return ask_for_tensors(Show{false, static_cast<int>(read)}).at(0); }

Tensor Process::result(size_t write) { return ask_for_tensors(Show{true, static_cast<int>(write)}).at(0); }

std::vector<Tensor> Process::replay(const std::vector<Tensor>& substitutes, Mode mode) {
  Replay request{mode};
  std::ranges::transform(substitutes, std::back_inserter(request.substitutes), values_of);
  return ask_for_tensors(std::move(request));
}

Sorts Process::sorts(Place place) {
  return std::move(sorts_in(ask(Inspect{place.is_result, static_cast<int>(place.position), {}})).at(0));
}

std::optional<double> Process::element(Place place, int64_t at) {
  return ask(Inspect{place.is_result, static_cast<int>(place.position), at}).element;
}

std::vector<Sorts> Process::sorts_after(const Repair& repair) {
  return sorts_in(ask(request_for(repair, 0, {})));
}

std::optional<double> Process::element_in_float64(const Repair& repair, size_t write, int64_t at) {
  return ask(request_for(repair, write, at)).element;
}

// The process writes in the run's folder: what it wrote in the user's would be undone with its other writes.
std::optional<std::filesystem::path> Process::write_reproducer(const std::filesystem::path& folder) {
  const std::filesystem::path draft = folder_ / "reproducer";
  const Reply reply = ask(Reproduce{draft});
  if (!reply.error.empty()) throw Error(reply.error);
  if (reply.file.empty()) return std::nullopt;
  using enum std::filesystem::copy_options;
  copy(draft, folder, overwrite_existing | recursive);
  remove_all(draft);
  return folder / reply.file;
}

}  // namespace detcheck
