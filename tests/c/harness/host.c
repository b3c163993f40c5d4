/* Memory without a GPU. Calls on it are done when they return, so there is only the null stream. */
#include <stdlib.h>
#include <string.h>

#include "harness.h"

const bool on_gpu = false;

bool has_fp8(void) { return true; }

void *allocate(size_t bytes) {
  void *memory = aligned_alloc(4096, bytes);
  if (!memory) fail("cannot allocate %zu bytes", bytes), give_up();
  return memory;
}

cudaStream_t new_stream(void) { return NULL; }

void drain(cudaStream_t stream) { (void)stream; }

void upload(void *buffer, const void *source, size_t bytes, cudaStream_t stream) {
  drain(stream);
  memcpy(buffer, source, bytes);
}

void download(void *sink, const void *buffer, size_t bytes, cudaStream_t stream) {
  upload(sink, buffer, bytes, stream);
}

__attribute__((noreturn)) static void no_graphs(const void *unused) {
  (void)unused;
  fail("a case that uses graphs must say NEEDS_GPU");
  give_up();
}

void begin_capture(cudaStream_t stream) { no_graphs(stream); }
Graph *end_capture(cudaStream_t stream) { no_graphs(stream); }
void launch_graph(Graph *graph, cudaStream_t stream) { (void)stream, no_graphs(graph); }
void destroy_graph(Graph *graph) { no_graphs(graph); }
