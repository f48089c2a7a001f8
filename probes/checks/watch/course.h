#pragma once

#include <map>

#include "core/events/job.h"
#include "core/report/figures.h"

namespace detcheck {

// The name of the module that holds a parameter.
std::string layer_of(const std::string& parameter);

// Folds a job's steps into a Course of bounded size.
class CourseCollector {
 public:
  // For each parameter, the layer that `add` is to count it in.
  std::vector<size_t> layers_for(const std::vector<std::string>& parameters);
  void add(const Vitals& vitals, const std::vector<size_t>& layers);
  const Course& course() const { return course_; }

 private:
  Course course_;
  std::map<std::string, size_t> positions_;
};

}  // namespace detcheck
