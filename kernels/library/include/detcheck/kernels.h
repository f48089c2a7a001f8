#pragma once

#include <dlpack/dlpack.h>

// detcheck's reference kernels for C, and for languages that call it. Tensors stay the caller's.
// NOLINTBEGIN(modernize-use-using, modernize-redundant-void-arg, performance-enum-size)
#pragma GCC visibility push(default)
#ifdef __cplusplus
extern "C" {
#endif

// For one thread at a time.
typedef struct DetcheckDevice DetcheckDevice;
// For any shapes, devices and threads.
typedef struct DetcheckPlan DetcheckPlan;

typedef enum {
  DetcheckDone = 0,
  DetcheckRefused = 1,  // The tensors do not fit the plan, or an index is out of range.
  DetcheckFailed = 2,
} DetcheckStatus;

// Why this thread's last call gave null, or another status than DetcheckDone.
const char* detcheck_last_error(void);

// Calls `work(data)` on up to `threads` threads, and waits for them. OpenMP's GOMP_parallel is one.
typedef void (*DetcheckLendThreads)(void (*work)(void*), void* data, unsigned threads, unsigned flags);

// With 0 threads it uses every core, with a null `isa` the best, and with a null `lender` its own threads.
DetcheckDevice* detcheck_open_cpu(int threads, const char* isa, DetcheckLendThreads lender);
// `module` is the path of detcheck-cuda.so. Work is queued on `stream`, a cudaStream_t. A card is refused
// unless its kernels pass the self-test, which runs once in a process.
DetcheckDevice* detcheck_open_gpu(const char* module, int ordinal, void* stream);
void detcheck_close(DetcheckDevice* device);

// From JSON: {"inputs": {NAME: TYPE}, "forward": [a model file's nodes], "outputs": [NAME]}. With
// "backward": {"of": NAME, "gradient": INPUT}, the output "grad:NAME" is the gradient of that input.
DetcheckPlan* detcheck_make_plan(const char* json);
void detcheck_free_plan(DetcheckPlan* plan);

// `tensors` has the inputs and then the outputs, with any strides. Dense ones are not copied. An output may
// be an input's memory, and may have another float type than its result. An input of which only the shape
// matters may have null data. A GPU copies those in host memory.
DetcheckStatus detcheck_run(DetcheckDevice* device, const DetcheckPlan* plan, const DLTensor* tensors);

// Fills a float tensor. An element depends only on the key and on its position in row-major order.
DetcheckStatus detcheck_draw_uniform(DetcheckDevice* device, double low, double high, uint64_t key,
                                     const DLTensor* tensor);
DetcheckStatus detcheck_draw_normal(DetcheckDevice* device, double mean, double deviation, uint64_t key,
                                    const DLTensor* tensor);

#ifdef __cplusplus
}
#endif
#pragma GCC visibility pop
// NOLINTEND(modernize-use-using, modernize-redundant-void-arg, performance-enum-size)
