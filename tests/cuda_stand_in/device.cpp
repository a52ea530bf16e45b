// Gives a CPU build of torch one CUDA device, whose memory is the host's and whose kernels are the CPU's.
//
// Its tensors are ordinary ones on cuda:0, so autograd, autocast and every library treat them as they would on a GPU.
// Each kernel hands the CPU's kernel aliases of its arguments, and labels the results as the GPU's.

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/detail/CUDAHooksInterface.h>
#include <c10/core/CPUAllocator.h>
#include <c10/core/impl/FakeGuardImpl.h>
#include <torch/library.h>

namespace at {
struct CUDAHooks : CUDAHooksInterface {
  explicit CUDAHooks(CUDAHooksArgs) {}
  void init() const override {}
  bool isBuilt() const override { return true; }
  bool hasCUDA() const override { return true; }
  bool isAvailable() const override { return true; }
  bool hasPrimaryContext(DeviceIndex) const override { return true; }
  DeviceIndex deviceCount() const override { return 1; }
  Allocator* getPinnedMemoryAllocator() const override { return c10::GetCPUAllocator(); }
};
REGISTER_CUDA_HOOKS(CUDAHooks);  // torch looks for these once, so this library is loaded before it
}  // namespace at

namespace {

using at::Tensor;
using c10::DispatchKey;
using c10::IValue;
using c10::Storage;

const c10::Device GPU(c10::kCUDA, 0), HOST(c10::kCPU);
std::atomic<int64_t> bytes_in_use, most_bytes_in_use;
c10::GeneratorImpl* gpu_generator;

// Host memory that counts as the GPU's for as long as it lives.
struct Block {
  Storage host;

  static c10::DataPtr of(Storage host) {
    most_bytes_in_use = std::max(most_bytes_in_use.load(), bytes_in_use += host.nbytes());
    return {host.mutable_data(), new Block{host}, release, GPU};
  }
  static void release(void* context) {
    std::unique_ptr<Block> block(static_cast<Block*>(context));
    bytes_in_use -= block->host.nbytes();
  }
};

struct Allocator : c10::Allocator {
  c10::DataPtr allocate(size_t bytes) override { return Block::of(Storage({}, bytes, c10::GetCPUAllocator())); }
  void copy_data(void* to, const void* from, size_t bytes) const override { default_copy_data(to, from, bytes); }
} allocator;

void copy_layout(const Tensor& from, const Tensor& to) {
  to.unsafeGetTensorImpl()->set_sizes_and_strides(from.sizes(), from.strides(), from.storage_offset());
}

Tensor laid_out_like(const Tensor& model, Storage storage, DispatchKey device) {
  Tensor result = at::detail::make_tensor<c10::TensorImpl>(std::move(storage), device, model.dtype());
  copy_layout(model, result);
  return result;
}

// Applies `change` to a tensor, or to each in a list.
IValue map_tensors(const IValue& value, const std::function<Tensor(const Tensor&)>& change) {
  if (value.isTensor()) return value.toTensor().defined() ? IValue(change(value.toTensor())) : value;
  if (!value.isTensorList() && !value.isOptionalTensorList()) return value;
  c10::impl::GenericList changed(value.toList().elementType());
  for (const IValue& item : value.toListRef()) changed.push_back(map_tensors(item, change));
  return changed;
}

// The aliases on the host of one call's tensors.
class Aliases {
  struct Pair {
    Tensor gpu, host;
  };
  std::vector<Pair> pairs;

 public:
  Tensor to_host(const Tensor& gpu) {
    for (const Pair& pair : pairs)
      if (pair.gpu.is_same(gpu)) return pair.host;
    c10::DataPtr borrowed(gpu.storage().mutable_data(), HOST);
    Storage storage({}, gpu.storage().nbytes(), std::move(borrowed), c10::GetCPUAllocator(), /*resizable=*/true);
    pairs.push_back({gpu, laid_out_like(gpu, storage, DispatchKey::CPU)});
    return pairs.back().host;
  }

  // A kernel may resize the tensor that it writes to.
  void pass_on_resizing() {
    for (const auto& [gpu, host] : pairs) {
      if (host.storage().nbytes() > gpu.storage().nbytes()) {
        gpu.storage().set_data_ptr_noswap(Block::of(host.storage()));
        gpu.storage().set_nbytes(host.storage().nbytes());
      }
      if (host.sizes() != gpu.sizes() || host.strides() != gpu.strides()) copy_layout(host, gpu);
    }
  }

  Tensor to_gpu(const Tensor& host) {
    for (const Pair& pair : pairs) {
      if (pair.host.is_same(host)) return pair.gpu;
      if (pair.host.is_alias_of(host)) return laid_out_like(host, pair.gpu.storage(), DispatchKey::CUDA);
    }
    Storage storage({}, host.storage().nbytes(), Block::of(host.storage()), &allocator, /*resizable=*/true);
    return laid_out_like(host, storage, DispatchKey::CUDA);
  }
};

// While one lives, the CPU's kernels draw from the GPU's generator, and the CPU's own stays as it was.
struct DrawingOnTheGpu {
  DrawingOnTheGpu() { swap_states(); }
  ~DrawingOnTheGpu() { swap_states(); }

  static void swap_states() {
    c10::GeneratorImpl* cpu_generator = at::detail::getDefaultCPUGenerator().unsafeGetGeneratorImpl();
    auto cpu_state = cpu_generator->get_state();
    cpu_generator->set_state(*gpu_generator->get_state());
    gpu_generator->set_state(*cpu_state);
  }
};

// Sums half precision in fp32, as a GPU does. A CPU that lacks it would also take a hundred times as long.
void multiply(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  const c10::ScalarType type = stack->front().toTensor().scalar_type();
  const bool is_half = type == c10::kHalf || type == c10::kBFloat16;
  for (IValue& argument : *stack) {
    if (!is_half || !argument.isTensor()) continue;
    TORCH_CHECK(argument.toTensor().scalar_type() == type, "expected all matrices to have the same dtype");
    argument = argument.toTensor().to(c10::kFloat);
  }
  op.redispatchBoxed(c10::DispatchKeySet(DispatchKey::CPU), stack);
  stack->front() = stack->front().toTensor().to(type);
}

bool is_product(const c10::FunctionSchema& schema) {
  const std::string& name = schema.name();
  return schema.overload_name().empty() && (name == "aten::mm" || name == "aten::bmm" || name == "aten::addmm");
}

void compute_on_the_host(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  c10::impl::ExcludeDispatchKeyGuard below_autograd(
      c10::autograd_dispatch_keyset_with_ADInplaceOrView | c10::autocast_dispatch_keyset);
  const c10::FunctionSchema& schema = op.schema();
  const bool is_copy = schema.name() == "aten::copy_";
  Aliases aliases;

  IValue* argument = &*(stack->end() - schema.arguments().size());
  const IValue first = *argument;
  for (size_t left = schema.arguments().size(); left > 0; --left, ++argument) {
    const bool may_be_on_the_host = is_copy || argument->isOptionalTensorList();  // as indices may
    if (argument->isDevice()) *argument = HOST;
    *argument = map_tensors(*argument, [&](const Tensor& tensor) {
      if (tensor.is_cuda()) return aliases.to_host(tensor);
      TORCH_CHECK(may_be_on_the_host || tensor.dim() == 0, "Expected all tensors to be on the same device, but ",
                  schema.name(), " found at least two devices, cuda:0 and cpu!");
      return tensor;
    });
  }

  if (is_product(schema)) {
    multiply(op, stack);
  } else {
    std::optional<DrawingOnTheGpu> drawing;
    if (op.hasTag(at::Tag::nondeterministic_seeded)) drawing.emplace();
    op.redispatchBoxed(c10::DispatchKeySet(DispatchKey::CPU), stack);
  }

  aliases.pass_on_resizing();
  for (auto result = stack->end() - schema.returns().size(); result != stack->end(); ++result)
    *result = is_copy ? first : map_tensors(*result, [&](const Tensor& tensor) { return aliases.to_gpu(tensor); });
}

// For an operator that only describes memory, the CPU's kernel serves any device.
void describe_memory(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  op.callBoxedForDispatchKey(DispatchKey::CPU, *stack);
}

bool only_describes_memory(const c10::FunctionSchema& schema) {
  const c10::AliasInfo* alias = schema.returns().empty() ? nullptr : schema.returns()[0].alias_info();
  const bool is_view = alias && !alias->isWrite();
  return is_view || schema.name() == "aten::set_" || schema.name() == "aten::is_set_to";
}

}  // namespace

// Gives each operator that has a CPU kernel, and no CUDA kernel yet, one. `generator` must outlive the device.
extern "C" void add_device(c10::GeneratorImpl* generator) {
  gpu_generator = generator;
  c10::SetAllocator(c10::kCUDA, &allocator);
  c10::impl::DeviceGuardImplRegistrar(c10::kCUDA, new c10::impl::FakeGuardImpl<c10::kCUDA>());

  auto* library = new torch::Library(torch::Library::IMPL, "aten", DispatchKey::CUDA, __FILE__, __LINE__);
  for (const c10::OperatorName& name : c10::Dispatcher::singleton().getAllOpNames()) {
    const auto op = c10::Dispatcher::singleton().findSchema(name);
    if (!op || !name.name.starts_with("aten::") || op->hasKernelForDispatchKey(DispatchKey::CUDA)) continue;
    if (!op->hasKernelForDispatchKey(DispatchKey::CPU) && name.name != "aten::copy_") continue;
    auto kernel = only_describes_memory(op->schema())
                      ? torch::CppFunction::makeFromBoxedFunction<describe_memory>()
                      : torch::CppFunction::makeFromBoxedFunction<compute_on_the_host>();
    library->impl(c10::toString(name).c_str(), std::move(kernel));
  }
}

extern "C" int64_t memory_in_use() { return bytes_in_use; }
extern "C" int64_t most_memory_in_use() { return most_bytes_in_use; }
extern "C" void reset_most_memory_in_use() { most_bytes_in_use = bytes_in_use.load(); }
