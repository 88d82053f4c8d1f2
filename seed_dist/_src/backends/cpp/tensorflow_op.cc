// The kernels as a TensorFlow op, for eager code and plain graphs, and the passes that put it
// there.
//
// This uses the C++ interface, since the stable C one has no way to the thread pool. The passes are
// headers, since each file that includes TensorFlow's would double the time of the build.

#include "fusion.h"
#include "job.h"
#include "swap.h"
#include "tensorflow/core/framework/op.h"
#include "tensorflow/core/framework/op_kernel.h"
#include "tensorflow/core/framework/shape_inference.h"

namespace seed_dist {
namespace {

// Output i has the batch shape, which is that of the first input less its last axis, and then
// `events[i]`.
absl::Status infer_shapes(tf::shape_inference::InferenceContext* context) {
  std::vector<tf::TensorShape> events;
  TF_RETURN_IF_ERROR(context->GetAttr("events", &events));
  if (int(events.size()) != context->num_outputs()) {
    return absl::InvalidArgumentError("Each output needs an event shape.");
  }
  tf::shape_inference::ShapeHandle batch, shape;
  TF_RETURN_IF_ERROR(context->Subshape(context->input(0), 0, -1, &batch));
  for (int i = 0; i < context->num_outputs(); ++i) {
    TF_RETURN_IF_ERROR(context->MakeShapeFromTensorShape(events[i], &shape));
    TF_RETURN_IF_ERROR(context->Concatenate(batch, shape, &shape));
    context->set_output(i, shape);
  }
  return absl::OkStatus();
}

Type type_of(tf::DataType dtype) {
  switch (dtype) {
    case tf::DT_BOOL:
      return Type::kBool;
    case tf::DT_INT8:
      return Type::kInt8;
    case tf::DT_INT32:
      return Type::kInt32;
    case tf::DT_INT64:
      return Type::kInt64;
    case tf::DT_FLOAT:
      return Type::kFloat;
    case tf::DT_DOUBLE:
      return Type::kDouble;
    default:
      return Type::kOther;
  }
}

Array array_of(const tf::Tensor& tensor) {
  const auto shape = tensor.shape().dim_sizes();
  return {tensor.data(), type_of(tensor.dtype()), {shape.begin(), shape.end()}};
}

class Op : public tf::OpKernel {
 public:
  explicit Op(tf::OpKernelConstruction* context) : OpKernel(context) {
    OP_REQUIRES_OK(context, context->GetAttr("task", &task_));
    OP_REQUIRES_OK(context, context->GetAttr("wanted", &wanted_));
    OP_REQUIRES_OK(context, context->GetAttr("events", &events_));
    OP_REQUIRES(context, int(events_.size()) == context->num_outputs(),
                absl::InvalidArgumentError("Each output needs an event shape."));
  }

  void Compute(tf::OpKernelContext* context) override {
    tf::TensorShape batch = context->input(0).shape();
    OP_REQUIRES(context, batch.dims() > 0,
                absl::InvalidArgumentError("Parameters must have an axis."));
    batch.RemoveLastDims(1);
    std::vector<Array> inputs, outputs;
    for (int i = 0; i < context->num_inputs(); ++i) inputs.push_back(array_of(context->input(i)));
    for (int i = 0; i < context->num_outputs(); ++i) {
      tf::TensorShape shape = batch;
      tf::Tensor* output;
      OP_REQUIRES_OK(context, shape.AppendShapeWithStatus(events_[i]));
      OP_REQUIRES_OK(context, context->allocate_output(i, shape, &output));
      outputs.push_back(array_of(*output));
    }
    const auto* threads = context->device()->tensorflow_cpu_worker_threads();
    const auto schedule = [threads](std::function<void()> work) {
      threads->workers->Schedule(std::move(work));
    };
    try {
      run(Task(task_), wanted_, inputs, outputs, {threads->num_threads, schedule});
    } catch (const std::bad_alloc&) {
      context->SetStatus(absl::ResourceExhaustedError("A seed_dist kernel ran out of memory."));
    } catch (const std::exception& error) {
      context->SetStatus(absl::InvalidArgumentError(error.what()));
    }
  }

 private:
  int task_, wanted_;
  std::vector<tf::TensorShape> events_;
};

REGISTER_OP(kOpName)
    .Input("inputs: Tin")
    .Output("outputs: Tout")
    .Attr("Tin: list(type)")
    .Attr("Tout: list(type)")
    .Attr("task: int")
    .Attr("wanted: int")
    .Attr("events: list(shape)")
    .SetShapeFn(infer_shapes);

REGISTER_KERNEL_BUILDER(Name(kOpName).Device(tf::DEVICE_CPU), Op);

// The swap comes before Grappler, which then has no formula to optimise. Fusion comes after it,
// when what is unused has been pruned and what is equal is shared. Gradients are fused before it
// too, since it turns a sum of large tensors into updates of a variable.
REGISTER_OPTIMIZATION(tf::OptimizationPassRegistry::POST_PLACEMENT, 0, Swap);
REGISTER_OPTIMIZATION(tf::OptimizationPassRegistry::POST_PLACEMENT, 1, Fusion<true>);
REGISTER_OPTIMIZATION(tf::OptimizationPassRegistry::POST_REWRITE_FOR_EXEC, 0, Fusion<false>);

}  // namespace
}  // namespace seed_dist
