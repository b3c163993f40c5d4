// Accesses to words that other GPUs or the host use at the same time. All have system scope, unless told.
#pragma once

#include "types.cuh"

__device__ __forceinline__ u32 load_relaxed(const u8* from) {
    u32 value;
    asm volatile("ld.relaxed.sys.global.u8 %0, [%1];" : "=r"(value) : "l"(from) : "memory");
    return value;
}

__device__ __forceinline__ u32 load_relaxed(const u32* from) {
    u32 value;
    asm volatile("ld.relaxed.sys.global.u32 %0, [%1];" : "=r"(value) : "l"(from) : "memory");
    return value;
}

__device__ __forceinline__ u64 load_relaxed(const u64* from) {
    u64 value;
    asm volatile("ld.relaxed.sys.global.u64 %0, [%1];" : "=l"(value) : "l"(from) : "memory");
    return value;
}

__device__ __forceinline__ u32 load_acquire(const u32* from) {
    u32 value;
    asm volatile("ld.acquire.sys.global.u32 %0, [%1];" : "=r"(value) : "l"(from) : "memory");
    return value;
}

__device__ __forceinline__ u64 load_acquire(const u64* from) {
    u64 value;
    asm volatile("ld.acquire.sys.global.u64 %0, [%1];" : "=l"(value) : "l"(from) : "memory");
    return value;
}

__device__ __forceinline__ void store_relaxed(u8* to, u32 value) {
    asm volatile("st.relaxed.sys.global.u8 [%0], %1;" : : "l"(to), "r"(value) : "memory");
}

__device__ __forceinline__ void store_relaxed(u32* to, u32 value) {
    asm volatile("st.relaxed.sys.global.u32 [%0], %1;" : : "l"(to), "r"(value) : "memory");
}

__device__ __forceinline__ void store_relaxed(u64* to, u64 value) {
    asm volatile("st.relaxed.sys.global.u64 [%0], %1;" : : "l"(to), "l"(value) : "memory");
}

// Who sees the order that a fence makes. One for the system takes far longer.
enum Scope : u8 { SYSTEM, THIS_GPU };

// Makes the next relaxed store a release of all that the block did before its last barrier.
__device__ __forceinline__ void fence(Scope scope = SYSTEM) {
    if (scope == SYSTEM) asm volatile("fence.acq_rel.sys;" : : : "memory");
    else asm volatile("fence.acq_rel.gpu;" : : : "memory");
}

// Between a store and a load on each of two sides, makes at least one side see the other's store.
__device__ __forceinline__ void full_fence(Scope scope = SYSTEM) {
    if (scope == SYSTEM) asm volatile("fence.sc.sys;" : : : "memory");
    else asm volatile("fence.sc.gpu;" : : : "memory");
}

// A launch may start before the kernel ahead of it has ended. This waits for that, and for all that it wrote.
__device__ __forceinline__ void await_kernel_ahead() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait;" : : : "memory");
#endif
}

// Lets such a launch start behind this one. Its blocks take room on the GPU, so this block must need no more from
// peers. Behind many blocks they would be placed unevenly, which costs more than it saves.
__device__ __forceinline__ void admit_kernel_behind() {
#if __CUDA_ARCH__ >= 900
    if (gridDim.x <= 32) asm volatile("griddepcontrol.launch_dependents;");
#endif
}
