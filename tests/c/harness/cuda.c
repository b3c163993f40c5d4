/* Memory, streams and graphs on the first GPU, which all ranks share. */
#include <cuda_runtime.h>
#include <stdlib.h>

#include "harness.h"

#define CUDA(call)                                                               \
  do {                                                                           \
    const cudaError_t error = call;                                              \
    if (error) fail("%s gave %s", AT(#call), cudaGetErrorName(error)), give_up(); \
  } while (0)

struct Graph {
  cudaGraph_t captured;
  cudaGraphExec_t ready;
};

const bool on_gpu = true;

/* NVIDIA's library folds them only from Hopper on. */
bool has_fp8(void) {
  int major;
  CUDA(cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, 0));
  return major >= 9;
}

void *allocate(size_t bytes) {
  void *memory;
  CUDA(cudaMalloc(&memory, bytes));
  return memory;
}

cudaStream_t new_stream(void) {
  cudaStream_t stream;
  CUDA(cudaSetDevice(0));
  CUDA(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  return stream;
}

void drain(cudaStream_t stream) { CUDA(cudaStreamSynchronize(stream)); }

/* A copy queued behind a kernel that polls could hold up the launch for which that kernel waits. */
static void copy(void *sink, const void *source, size_t bytes, enum cudaMemcpyKind direction, cudaStream_t stream) {
  drain(stream);
  CUDA(cudaMemcpyAsync(sink, source, bytes, direction, stream));
  drain(stream);
}

void upload(void *buffer, const void *source, size_t bytes, cudaStream_t stream) {
  copy(buffer, source, bytes, cudaMemcpyHostToDevice, stream);
}

void download(void *sink, const void *buffer, size_t bytes, cudaStream_t stream) {
  copy(sink, buffer, bytes, cudaMemcpyDeviceToHost, stream);
}

void begin_capture(cudaStream_t stream) { CUDA(cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal)); }

Graph *end_capture(cudaStream_t stream) {
  Graph *graph = malloc(sizeof *graph);
  CUDA(cudaStreamEndCapture(stream, &graph->captured));
  CUDA(cudaGraphInstantiateWithFlags(&graph->ready, graph->captured, 0));
  CUDA(cudaGraphUpload(graph->ready, stream));
  drain(stream);
  return graph;
}

void launch_graph(Graph *graph, cudaStream_t stream) { CUDA(cudaGraphLaunch(graph->ready, stream)); }

void destroy_graph(Graph *graph) {
  CUDA(cudaGraphExecDestroy(graph->ready));
  CUDA(cudaGraphDestroy(graph->captured));
  free(graph);
}
