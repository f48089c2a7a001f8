#include <mpi.h>

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <list>
#include <thread>
#include <vector>

#include "kernels/cluster/orders.h"

namespace detcheck {
namespace {

// MPI counts in ints. A piece that is shorter than this ends its message.
constexpr size_t kPiece = 1 << 26;

// MPI's own waiting spins, which starves ranks that share a core.
template <class Condition>
void wait_until(Condition condition) {
  for (int tries = 0; !condition(); ++tries) {
    if (tries > 64) std::this_thread::sleep_for(std::chrono::microseconds(std::min(tries / 8, 1000)));
  }
}

// An error in any call ends the job, which is MPI's default.
class MpiNetwork : public Network {
 public:
  MpiNetwork() {
    int provided = 0;
    MPI_Init_thread(nullptr, nullptr, MPI_THREAD_FUNNELED, &provided);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank_);
    MPI_Comm_size(MPI_COMM_WORLD, &size_);
  }
  MpiNetwork(const MpiNetwork&) = delete;
  MpiNetwork& operator=(const MpiNetwork&) = delete;
  ~MpiNetwork() override {
    wait_until([&] { return has_sent_all(); });
    MPI_Finalize();
  }

  int rank() const override { return rank_; }
  int size() const override { return size_; }

  void send(int to, Channel channel, std::string message) override {
    Outgoing& outgoing = outgoing_.emplace_back(Outgoing{std::move(message)});
    const std::string& bytes = outgoing.bytes;
    outgoing.requests.resize(bytes.size() / kPiece + 1);
    for (size_t piece = 0; piece < outgoing.requests.size(); ++piece) {
      MPI_Isend(bytes.data() + piece * kPiece,
                static_cast<int>(std::min(kPiece, bytes.size() - piece * kPiece)), MPI_BYTE, to,
                static_cast<int>(channel), MPI_COMM_WORLD, &outgoing.requests[piece]);
    }
  }

  std::string receive(int from, Channel channel) override {
    std::string message;
    for (int count = kPiece; count == kPiece;) {
      MPI_Status status{};
      wait_until([&] {
        int has_come = 0;
        has_sent_all();
        MPI_Iprobe(from, static_cast<int>(channel), MPI_COMM_WORLD, &has_come, &status);
        return has_come != 0;
      });
      MPI_Get_count(&status, MPI_BYTE, &count);
      message.resize(message.size() + count);
      MPI_Recv(message.data() + message.size() - count, count, MPI_BYTE, from, static_cast<int>(channel),
               MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    }
    return message;
  }

  [[noreturn]] void abort(int status) override {
    MPI_Abort(MPI_COMM_WORLD, status);
    std::_Exit(status);
  }

 private:
  struct Outgoing {
    std::string bytes;
    std::vector<MPI_Request> requests;
  };

  bool has_sent_all() {
    outgoing_.remove_if([](Outgoing& outgoing) {
      int is_sent = 0;
      MPI_Testall(static_cast<int>(outgoing.requests.size()), outgoing.requests.data(), &is_sent,
                  MPI_STATUSES_IGNORE);
      return is_sent != 0;
    });
    return outgoing_.empty();
  }

  int rank_ = 0;
  int size_ = 0;
  std::list<Outgoing> outgoing_;
};

}  // namespace
}  // namespace detcheck

detcheck::Network* detcheck_open_network() { return new detcheck::MpiNetwork(); }
