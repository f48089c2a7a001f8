#pragma once

#include <filesystem>
#include <functional>

namespace detcheck {

// Has `write` make a file or a folder at `path`, and returns that path. If another process has written there
// since this one started, it gets a numbered name instead, so that two checks at once each keep their own.
// So it does if `is_users_own` holds for what is there.
std::filesystem::path write_beside_others(
    const std::filesystem::path& path, const std::function<void(const std::filesystem::path&)>& write,
    const std::function<bool(const std::filesystem::path&)>& is_users_own = nullptr);

}  // namespace detcheck
