#include "kernels/common/module.h"

#include "tests/emulator/runtime.h"

detcheck::Backend* detcheck_open_device(int ordinal) {
  return detcheck::emulator::make_backend(ordinal).release();
}
