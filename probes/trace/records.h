#pragma once

#include <vector>

#include "core/base/bytes.h"
#include "core/events/target.h"

// Sites, events and outcomes as bytes, as a trace stores them.
// Every take_ function throws Error for bytes that make no sense.
namespace detcheck {

void put_site(ByteWriter& out, Site site);
const Site* take_site(ByteReader& in, uint32_t version);

// With its tag; nothing for an event that the format lacks. `number_of` counts sites from 1, and is 0 for
// null.
void put_event(ByteWriter& out, const Event& event, const std::function<uint32_t(const Site*)>& number_of);
Event take_event(ByteReader& in, const std::vector<const Site*>& sites, uint32_t version);

// Without the program's output, which may hold anything.
void put_outcome(ByteWriter& out, Outcome outcome);
Outcome take_outcome(ByteReader& in, uint32_t version);

}  // namespace detcheck
