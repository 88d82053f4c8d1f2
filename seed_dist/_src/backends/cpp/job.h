// What TensorFlow's op and XLA's custom call both hand to the kernels.
#pragma once

#include <cstdint>
#include <functional>
#include <vector>

namespace seed_dist {

// These two mirror the enums in backends/library.py, whose `Task` lists the inputs and outputs.
enum class Task {
  kEvaluate,
  kParametersGradient,
  kOldGradient,
  kActionsGradient,
  kSample,
  kSampleGradient,
  kMode,
  kMask,
  kMaskGradient,
  kPairs,
  kPairsGradient,
  kKeepBest,
  kKeepBestGradient,
};

// `wanted` has the bit 1 << quantity for each quantity to compute.
enum Quantity { kLogProb, kEntropy, kLogRatio, kKl, kQuantities };
// Also a bit of `wanted`: each head is a whole action, and not a part of one.
constexpr int kWhole = 1 << kQuantities;
// And another: booleans follow the actions, which say for each row and head whether it counts.
constexpr int kSwitched = kWhole << 1;
// And another: each quantity has a column for each head, in place of their sum.
constexpr int kApart = kWhole << 2;
// Or else: each has a column for each element of an action.
constexpr int kByElement = kWhole << 3;

// For Task::kKeepBest, the only bit: the setting is a probability, and not a count.
constexpr int kByMass = 1;

enum class Type { kOther, kBool, kInt8, kInt32, kInt64, kFloat, kDouble };

// A dense array in C order.
struct Array {
  void* data;
  Type type;
  std::vector<int64_t> shape;
};

struct ThreadPool {
  int64_t size;
  std::function<void(std::function<void()>)> schedule;
};

// Checks every type and shape, and then fills the outputs. Throws std::exception.
void run(Task task, int wanted, const std::vector<Array>& inputs, const std::vector<Array>& outputs,
         const ThreadPool& pool);

}  // namespace seed_dist
