#include "batch.h"

#include <algorithm>
#include <stdexcept>
#include <string>

namespace seed_dist {
namespace {

using Shape = std::vector<int64_t>;

void require(bool condition, const char* message) {
  if (!condition) throw std::invalid_argument(message);
}

int64_t product(const Shape& shape, size_t from = 0) {
  int64_t result = 1;
  for (size_t i = from; i < shape.size(); ++i) result *= shape[i];
  return result;
}

std::string text(const Shape& shape) {
  std::string result;
  for (int64_t size : shape) result += (result.empty() ? "" : ", ") + std::to_string(size);
  return "[" + result + "]";
}

// Whether `count` runs of `each` from `first` on lie within `limit`.
bool fits(int64_t first, int64_t count, int64_t each, int64_t limit) {
  return first >= 0 && first <= limit && count > 0 && each > 0 && count <= (limit - first) / each;
}

bool is_valid(const Segment& s, const Sizes& sizes, int64_t floats) {
  if (!fits(s.action_column, s.size, 1, sizes.actions) ||
      (s.kind != Kind::kConstant &&
       !fits(s.noise_column, s.size, s.noise_per_element(), sizes.noise))) {
    return false;
  }
  if (s.discrete()) {
    return fits(s.parameter_column, s.size, s.logits_per_element(), sizes.parameters) &&
           (s.kind != Kind::kBits || s.choices == 2) && s.block > 0 && s.block <= INT32_MAX &&
           s.start <= INT64_MAX - (s.choices - 1);
  }
  return fits(s.parameter_column, s.size, 1, sizes.parameters) &&
         fits(s.scale_column, s.size, 1, sizes.parameters) &&
         (s.bounds_width == 1 || s.bounds_width == s.size) &&
         fits(s.floats_offset, kScalars, 1, floats) &&
         fits(s.floats_offset + kScalars, kBounds, s.bounds_width, floats);
}

// Hands out a job's inputs or outputs in order, each once it has been checked.
class Reader {
 public:
  Reader(const std::vector<Array>& arrays, const Shape& batch) : arrays_(arrays), batch_(batch) {}

  const Array& peek() const {
    require(next_ < arrays_.size(), "A seed_dist kernel got too few arrays.");
    return arrays_[next_];
  }

  const Array& take() {
    const Array& array = peek();
    ++next_;
    return array;
  }

  void finish() const {
    require(next_ == arrays_.size(), "A seed_dist kernel got too many arrays.");
  }

  // The next array, which must have the batch shape and then `width` values in any shape.
  const Array& rows(const char* name, int64_t width) {
    const Array& array = take();
    if (array.shape.size() < batch_.size() ||
        !std::equal(batch_.begin(), batch_.end(), array.shape.begin()) ||
        product(array.shape, batch_.size()) != width) {
      throw std::invalid_argument(std::string(name) + " must have batch shape " + text(batch_) +
                                  " and " + std::to_string(width) +
                                  " values in each row, but got " + text(array.shape) + ".");
    }
    return array;
  }

  Matrix floats(const char* name, int64_t width) {
    const Array& array = rows(name, width);
    require(array.type == Type::kFloat, "A seed_dist kernel computes in float32 only.");
    return {static_cast<float*>(array.data), width};
  }

  Actions actions(int64_t width) {
    const Array& array = rows("Actions", width);
    require(array.type != Type::kOther && array.type != Type::kBool,
            "Actions must be int8, int32, int64, float32 or float64.");
    return {array.data, array.type, width};
  }

  const uint8_t* booleans(const char* name, int64_t width) {
    const Array& array = rows(name, width);
    if (array.type != Type::kBool)
      throw std::invalid_argument(std::string(name) + " must be boolean.");
    return static_cast<const uint8_t*>(array.data);
  }

  void quantities(Batch& batch) {
    const int64_t heads = batch.wanted & kApart ? batch.plan.heads() : 1;
    const int64_t width = batch.by_element() ? batch.plan.sizes.actions : heads;
    for (Quantity quantity : {kLogProb, kEntropy, kLogRatio, kKl}) {
      if (batch.wants(quantity)) batch.quantities[quantity] = floats("A quantity", width);
    }
  }

  Plan plan() {
    const Array &integers = take(), &floats = take();
    const int64_t bytes = product(integers.shape) * 8 - int64_t{sizeof(Sizes)};
    require(integers.type == Type::kInt64 && floats.type == Type::kFloat && bytes > 0 &&
                bytes % sizeof(Segment) == 0,
            "A seed_dist kernel got no plan.");
    const auto* sizes = static_cast<const Sizes*>(integers.data);
    const auto* segments = reinterpret_cast<const Segment*>(sizes + 1);
    const Plan plan{*sizes, segments, segments + bytes / sizeof(Segment),
                    static_cast<const float*>(floats.data)};
    int64_t heads = 0;
    for (const Segment& segment : plan) {
      heads += segment.head == heads;
      require(heads > 0 && segment.head == heads - 1, "A seed_dist kernel got heads out of order.");
      require(
          sizes->parameters <= INT32_MAX / 2 && is_valid(segment, *sizes, product(floats.shape)),
          "A seed_dist kernel got a plan that leads outside its arrays.");
    }
    return plan;
  }

  void noise(Batch& batch) {
    if (peek().type == Type::kFloat) {
      batch.noise = floats("Noise", batch.plan.sizes.noise);
      return;
    }
    const Array& key = take();
    require(key.shape == Shape{2} && (key.type == Type::kInt32 || key.type == Type::kInt64),
            "seed must be two integers.");
    for (int i = 0; i < 2; ++i) {
      batch.key[i] = key.type == Type::kInt32 ? static_cast<const int32_t*>(key.data)[i]
                                              : static_cast<const int64_t*>(key.data)[i];
    }
  }

 private:
  const std::vector<Array>& arrays_;
  const Shape& batch_;
  size_t next_ = 0;
};

void read_mask(Batch& batch, Reader& in, Reader& out) {
  batch.allowed = in.booleans("The mask", batch.parameters.width);
  if (batch.task == Task::kMaskGradient)
    batch.upstream = in.floats("The upstream gradient", batch.parameters.width);
  batch.result = out.floats("The result", batch.parameters.width);
}

void read_pairs(Batch& batch, Reader& in, Reader& out) {
  batch.plan = in.plan();
  const int64_t width = batch.parameters.width, count = width / batch.plan.sizes.parameters;
  require(count * batch.plan.sizes.parameters == width && count <= INT32_MAX,
          "A mixture's parameters must be those of whole components.");
  for (const Segment& segment : batch.plan) {
    require(!segment.discrete(), "A mixture's components must be continuous.");
  }
  batch.components = count;
  const bool gradient = batch.task == Task::kPairsGradient;
  if (gradient) batch.upstream = in.floats("The upstream gradient", count * count);
  batch.result = out.floats("The result", gradient ? width : count * count);
}

void read_keep_best(Batch& batch, Reader& in, Reader& out) {
  batch.setting = in.floats("The setting", 1);
  if (batch.task == Task::kKeepBestGradient)
    batch.upstream = in.floats("The upstream gradient", batch.parameters.width);
  batch.result = out.floats("The result", batch.parameters.width);
}

void read_evaluation(Batch& batch, Reader& in, Reader& out) {
  const Sizes sizes = batch.plan.sizes;
  if (batch.compares()) batch.old = in.floats("The old parameters", sizes.parameters);
  if (batch.scores_actions()) batch.actions = in.actions(sizes.actions);
  if (batch.wanted & kSwitched) batch.active = in.booleans("active", batch.plan.heads());
  if (batch.task == Task::kEvaluate) return out.quantities(batch);
  in.quantities(batch);
  const bool by_actions = batch.task == Task::kActionsGradient;
  require((batch.task != Task::kOldGradient || batch.compares()) &&
              (!by_actions || batch.scores_actions()),
          "A seed_dist kernel was asked for the gradient of an input that it lacks.");
  batch.result = out.floats("The gradient", by_actions ? sizes.actions : sizes.parameters);
}

void read_sampling(Batch& batch, Reader& in, Reader& out) {
  const Sizes sizes = batch.plan.sizes;
  require(!batch.compares(), "A sample has nothing to be compared with.");
  if (batch.task != Task::kMode) in.noise(batch);
  if (batch.task == Task::kSampleGradient) {
    batch.upstream = in.floats("The upstream gradient", sizes.actions);
    batch.result = out.floats("The gradient", sizes.parameters);
    return;
  }
  batch.actions = out.actions(sizes.actions);
  out.quantities(batch);
  for (const Segment& segment : batch.plan) {
    require(segment.discrete() || batch.actions.type == Type::kFloat,
            "Continuous samples are float32.");
  }
}

}  // namespace

Batch check(Task task, int wanted, const std::vector<Array>& inputs,
            const std::vector<Array>& outputs) {
  require(task >= Task::kEvaluate && task <= Task::kKeepBestGradient, "No such seed_dist kernel.");
  require(!inputs.empty() && !inputs[0].shape.empty(), "Parameters must have an axis.");
  const Shape shape(inputs[0].shape.begin(), inputs[0].shape.end() - 1);
  Reader in(inputs, shape), out(outputs, shape);
  Batch batch{};
  batch.task = task;
  batch.wanted = wanted;
  batch.rows = product(shape);
  batch.parameters = in.floats("Parameters", inputs[0].shape.back());
  if (task == Task::kMask || task == Task::kMaskGradient) {
    read_mask(batch, in, out);
  } else if (batch.pairs()) {
    read_pairs(batch, in, out);
  } else {
    batch.plan = in.plan();
    if (batch.parameters.width != batch.plan.sizes.parameters) {
      throw std::invalid_argument("Parameters must have shape [..., " +
                                  std::to_string(batch.plan.sizes.parameters) + "], but got " +
                                  text(inputs[0].shape) + ".");
    }
    if (batch.keeps_best()) {
      read_keep_best(batch, in, out);
    } else {
      (task <= Task::kActionsGradient ? read_evaluation : read_sampling)(batch, in, out);
    }
  }
  in.finish();
  out.finish();
  return batch;
}

}  // namespace seed_dist
