// A job's arrays once they have been checked, by their meaning.
#pragma once

#include <vector>

#include "job.h"
#include "plan.h"

namespace seed_dist {

// `[rows, width]` floats. `data` is null if the job has no such array.
struct Matrix {
  float* data = nullptr;
  int64_t width = 0;

  float* row(int64_t i) const { return data + i * width; }
};

// `[rows, width]` actions, in the caller's type.
struct Actions {
  void* data = nullptr;
  Type type = Type::kFloat;
  int64_t width = 0;

  // Calls `function` with a pointer of that type.
  template <class Function>
  void visit(Function function) const {
    switch (type) {
      case Type::kInt8:
        return function(static_cast<int8_t*>(data));
      case Type::kInt32:
        return function(static_cast<int32_t*>(data));
      case Type::kInt64:
        return function(static_cast<int64_t*>(data));
      case Type::kDouble:
        return function(static_cast<double*>(data));
      default:
        return function(static_cast<float*>(data));
    }
  }
};

struct Batch {
  Task task;
  int wanted;
  int64_t rows;
  Plan plan;
  int64_t components;  // For pairs: how many times over the parameters hold those of the plan.
  Matrix parameters, old;
  Actions actions;                 // Read when evaluating, and written when sampling.
  Matrix quantities[kQuantities];  // The results, or else their upstream gradients.
  const uint8_t* active;           // `[rows, heads]`, or null if every head counts.
  Matrix noise;                    // Uniforms, if they are given in place of a key.
  uint64_t key[2];
  Matrix upstream;  // The gradient that reaches sampled actions, changed parameters or pairs.
  Matrix result;    // A gradient, changed parameters, or the KLs of pairs.
  Matrix setting;   // Each row's k or p.
  const uint8_t* allowed;  // A mask of the parameters' shape.

  bool wants(Quantity quantity) const { return wanted >> quantity & 1; }
  bool by_element() const { return wanted & kByElement; }
  bool scores_actions() const { return wants(kLogProb) || wants(kLogRatio); }
  bool pairs() const { return task == Task::kPairs || task == Task::kPairsGradient; }
  bool keeps_best() const { return task == Task::kKeepBest || task == Task::kKeepBestGradient; }
  bool compares() const { return wants(kLogRatio) || wants(kKl); }
};

// Throws std::invalid_argument unless every access that the plan leads to is within the arrays.
Batch check(Task task, int wanted, const std::vector<Array>& inputs,
            const std::vector<Array>& outputs);

}  // namespace seed_dist
