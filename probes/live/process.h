#pragma once

#include <optional>
#include <tuple>

#include "probes/live/descriptor.h"
#include "probes/live/protocol.h"

namespace detcheck {

// Of this machine.
std::string host_name();

// One probed process, at the far end of a socket. While it is paused it is its last event's inspector.
class Process : public Inspector {
 public:
  struct State {
    protocol::Hello hello;
    Outcome outcome;
    Launches launches;
    std::string refusal;
    bool has_probes = false;
    bool has_steps = false;  // Its own, not the one long step of a process that takes none.
    bool stepless = false;
    bool stopped = false;
    bool finished = false;

    bool is_rank() const { return has_probes || hello.joins; }
  };

  // `folder` is the run's own.
  Process(Descriptor socket, int number, std::filesystem::path folder)
      : socket_(std::move(socket)), number_(number), folder_(std::move(folder)) {}

  // In the order that processes connected.
  int number() const { return number_; }
  pid_t id() const;
  const State& state() const { return state_; }
  // The least is the process whose word counts for the device and environment: the first rank that trains.
  std::tuple<bool, bool, int> precedence() const {
    return {!state_.has_steps, !state_.has_probes, state_.hello.rank};
  }

  // Readable when receive() has work; negative once the process has gone.
  int socket() const { return socket_.get(); }
  void receive();
  // The next event that has been received in full, or null. Resumes the process if it was paused.
  Event* next();
  // Of that event.
  int thread_stream() const { return thread_stream_; }
  std::string_view message() const { return message_; }
  const std::shared_ptr<std::vector<const Site*>>& sites() const { return sites_; }
  bool is_paused() const { return paused_; }
  // For a process of a watched job, which sends no events.
  std::optional<Vitals> next_vitals();
  void send(const protocol::Request& request);
  // Both throw Error if it has died.
  protocol::Reply await_reply();
  protocol::Reply ask(const protocol::Request& request);
  // Tells it to exit if it is waiting for detcheck. What it sends from now on is no part of the run.
  void dismiss();

  Tensor operand(size_t read) override;
  Tensor result(size_t write) override;
  std::vector<Tensor> replay(const std::vector<Tensor>& substitutes, Mode mode) override;
  Sorts sorts(Place place) override;
  std::optional<double> element(Place place, int64_t at) override;
  std::vector<Sorts> sorts_after(const Repair& repair) override;
  std::optional<double> element_in_float64(const Repair& repair, size_t write, int64_t at) override;
  std::vector<Site> parts() override { return ask(protocol::ListParts{}).sites; }
  std::optional<std::vector<Gap>> compare_parts(int begin, int end) override {
    return ask(protocol::CompareParts{begin, end}).gaps;
  }
  std::optional<std::filesystem::path> write_reproducer(const std::filesystem::path& folder) override;

 private:
  std::optional<protocol::Message> take_message();
  void take_note(protocol::Message& message);
  std::vector<Tensor> ask_for_tensors(const protocol::Request& request);

  Descriptor socket_;
  int number_;
  std::filesystem::path folder_;
  std::string received_;
  std::string_view untaken_;  // The end of what has been received.
  std::string_view message_;
  State state_;
  std::shared_ptr<std::vector<const Site*>> sites_ = std::make_shared<std::vector<const Site*>>();
  int thread_stream_ = 0;
  Event event_;
  bool paused_ = false;
  bool is_dismissed_ = false;
};

}  // namespace detcheck
