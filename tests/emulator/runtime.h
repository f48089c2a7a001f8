#pragma once

#include <memory>

#include "core/backend/backend.h"

namespace detcheck::emulator {

// The real CUDA backend, on the emulated card.
std::unique_ptr<Backend> make_backend(int ordinal = 0);

// How often the host has waited for the card.
int64_t synchronizations();

}  // namespace detcheck::emulator
