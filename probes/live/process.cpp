#include "probes/live/process.h"

#include <sys/socket.h>

#include <array>

#include "probes/trace/records.h"

namespace detcheck {
namespace {

// Each process numbers its storages from 1, so the high bits tell processes apart.
constexpr unsigned kStorageBits = 44;

bool send_all(int socket, std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t sent = TEMP_FAILURE_RETRY(send(socket, bytes.data(), bytes.size(), MSG_NOSIGNAL));
    if (sent < 0) return false;
    bytes.remove_prefix(sent);
  }
  return true;
}

Variation take_variation(ByteReader& in) {
  Variation variation{in.take_enum(Evidence::Provoked), in.take<int>()};
  const Tensor first = take_tensor(in);
  const Tensor second = take_tensor(in);
  if (first.has_storage() && second.has_storage() && first.shape() == second.shape()) {
    variation.difference = difference_of(first, second);
  }
  return variation;
}

}  // namespace

void Process::receive() {
  received_.erase(0, std::exchange(taken_, 0));
  std::array<char, 1 << 17> bytes;
  const ssize_t size = TEMP_FAILURE_RETRY(recv(socket_.get(), bytes.data(), bytes.size(), 0));
  if (size > 0) {
    received_.append(bytes.data(), size);
  } else {
    socket_ = Descriptor();
  }
}

std::optional<ByteReader> Process::take_message() {
  const std::string_view rest = std::string_view(received_).substr(taken_);
  if (rest.size() < sizeof(uint64_t)) return std::nullopt;
  const auto size = ByteReader(rest).take<uint64_t>();
  if (rest.size() - sizeof size < size) return std::nullopt;
  taken_ += sizeof size + size;
  return ByteReader(rest.substr(sizeof size, size));
}

Event* Process::next() {
  if (std::exchange(paused_, false)) send(Request::Resume);
  while (std::optional<ByteReader> in = take_message()) {
    const Message message = in->take_enum(Message::Finished);
    if (is_dismissed_) {
      if (message == Message::PausedEvent) send(Request::Resume);
      if (message == Message::Stopped) send(Request::Exit);
      continue;
    }
    if (message == Message::Event || message == Message::PausedEvent) {
      take_own_event(*in);
      paused_ = message == Message::PausedEvent;
      return &event_;
    }
    take_note(message, *in);
  }
  return nullptr;
}

pid_t Process::id() const {
  ucred peer{};
  socklen_t size = sizeof peer;
  getsockopt(socket_.get(), SOL_SOCKET, SO_PEERCRED, &peer, &size);
  return peer.pid;
}

void Process::dismiss() {
  if (std::exchange(is_dismissed_, true)) return;
  if (std::exchange(paused_, false) || state_.stopped) send(Request::Exit);
}

void Process::take_own_event(ByteReader& in) {
  take_event(in, sites_, event_);
  event_.variation = std::exchange(variation_, std::nullopt);
  for (std::vector<TensorUse>* uses : {&event_.reads, &event_.writes}) {
    for (TensorUse& use : *uses) use.storage |= static_cast<uint64_t>(number_) << kStorageBits;
  }
  state_.has_probes = state_.has_probes || event_.kind == Event::Kind::Probe;
  state_.has_steps = state_.has_steps || (event_.kind == Event::Kind::StepEnd && !state_.stepless);
}

void Process::take_note(Message message, ByteReader& in) {
  if (message == Message::Site) {
    sites_.push_back(take_site(in));
  } else if (message == Message::Variation) {
    variation_ = take_variation(in);
  } else if (message == Message::Identity) {
    state_.rank = in.take<int>();
    state_.ranks = in.take<int>();
    state_.name = in.take_text();
  } else if (message == Message::Outcome) {
    state_.outcome = take_outcome(in);
  } else if (message == Message::Stepless) {
    state_.stepless = true;
  } else {
    state_.stopped = message == Message::Stopped;
    state_.finished = true;
  }
}

void Process::send(Request request) {
  ByteWriter out;
  out.put(request);
  send(out);
}

// A process that has died is noticed by the next receive().
void Process::send(const ByteWriter& request) {
  ByteWriter header;
  header.put(static_cast<uint64_t>(request.bytes().size()));
  if (send_all(socket_.get(), header.bytes())) send_all(socket_.get(), request.bytes());
}

ByteReader Process::ask(const ByteWriter& request) {
  send(request);
  std::optional<ByteReader> reply;
  while (!(reply = take_message()) && socket_.get() >= 0) receive();
  if (!reply || reply->take<Message>() != Message::Reply) {
    throw Error("the program died while one of its ops was being inspected");
  }
  return *reply;
}

Tensor Process::ask_for_tensor(Request request, size_t position) {
  ByteWriter out;
  out.put(request, static_cast<uint32_t>(position));
  ByteReader reply = ask(out);
  return take_tensor(reply);
}

Tensor Process::operand(size_t read) { return ask_for_tensor(Request::Operand, read); }

Tensor Process::result(size_t write) { return ask_for_tensor(Request::Result, write); }

std::vector<Tensor> Process::replay(const std::vector<Tensor>& substitutes, Mode mode) {
  ByteWriter out;
  out.put(Request::Replay, mode, static_cast<uint32_t>(substitutes.size()));
  for (const Tensor& substitute : substitutes) put_tensor(out, substitute);
  ByteReader reply = ask(out);
  std::vector<Tensor> results(reply.take_count());
  for (Tensor& result : results) result = take_tensor(reply);
  return results;
}

// The process writes in the run's folder: what it wrote in the user's would be undone with its other writes.
std::optional<std::filesystem::path> Process::write_reproducer(const std::filesystem::path& folder) {
  const std::filesystem::path draft = folder_ / "reproducer";
  ByteWriter out;
  out.put(Request::Reproduce);
  out.put_text(draft.string());
  ByteReader reply = ask(out);
  const std::string_view name = reply.take_text();
  if (const std::string_view error = reply.take_text(); !error.empty()) throw Error(std::string(error));
  if (name.empty()) return std::nullopt;
  using enum std::filesystem::copy_options;
  copy(draft, folder, overwrite_existing | recursive);
  remove_all(draft);
  return folder / name;
}

}  // namespace detcheck
