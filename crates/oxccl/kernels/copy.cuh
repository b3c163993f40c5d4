// Moves bytes in global memory.
//
// Every thread of a block calls `copy` together, and there is no barrier in it. Loads are ordinary coherent ones:
// they see a peer's data once some thread of the block has acquired it and the block has met.
#pragma once

#include "types.cuh"

// The widest access.
struct Vector {
    u32 word[4];
};
constexpr u32 VECTOR = sizeof(Vector);

// Vectors that a thread asks for before it uses the first. With 2 blocks on a multiprocessor, this hides the latency
// of memory; more would not fit in 64 registers.
constexpr u32 IN_FLIGHT = 8;

// Accesses are written in PTX because the compiler cannot tell that pointers taken from shared memory are global, and
// so that it never picks the read-only cache, which an acquire leaves stale.
#ifndef LOAD
#define LOAD "ld.global"
#define FINAL_LOAD "ld.global.cs"
#endif

// Loads a vector if it is `present`, without a branch, and otherwise gives `filler` in each word. An undefined vector
// would seem cheaper, but it ties up its registers from the start of the kernel.
//
// What a FINAL load has read leaves the cache first, so that slots which are yet to be read stay there.
template <bool FINAL = true>
__device__ __forceinline__ Vector load_vector_if(bool present, const char* from, u32 filler = 0) {
    Vector v = {filler, filler, filler, filler};
#define LOAD_WITH(instruction)                                                                               \
    asm volatile("{ .reg .pred p; setp.ne.u32 p, %5, 0; @p " instruction ".v4.u32 {%0, %1, %2, %3}, [%4]; }" \
                 : "+r"(v.word[0]), "+r"(v.word[1]), "+r"(v.word[2]), "+r"(v.word[3])                        \
                 : "l"(from), "r"(u32(present))                                                              \
                 : "memory")
    if constexpr (FINAL) LOAD_WITH(FINAL_LOAD);
    else LOAD_WITH(LOAD);
#undef LOAD_WITH
    return v;
}

// A store that is FINAL, as one to an output is, also leaves the cache first.
template <bool FINAL = false>
__device__ __forceinline__ void store_vector_if(bool wanted, char* to, Vector v) {
#define STORE_WITH(instruction)                                                                              \
    asm volatile("{ .reg .pred p; setp.ne.u32 p, %5, 0; @p " instruction ".v4.u32 [%0], {%1, %2, %3, %4}; }" \
                 :                                                                                           \
                 : "l"(to), "r"(v.word[0]), "r"(v.word[1]), "r"(v.word[2]), "r"(v.word[3]), "r"(u32(wanted)) \
                 : "memory")
    if constexpr (FINAL) STORE_WITH("st.global.cs");
    else STORE_WITH("st.global");
#undef STORE_WITH
}

template <bool FINAL = false>
__device__ __forceinline__ void store_vector(char* to, Vector v) {
    store_vector_if<FINAL>(true, to, v);
}

// Loads 1, 2, 4 or 8 bytes into the low end of the result.
__device__ __forceinline__ u64 load_bytes(const char* from, u32 bytes) {
    u32 low, high = 0;
    if (bytes == 1) asm volatile(LOAD ".u8 %0, [%1];" : "=r"(low) : "l"(from) : "memory");
    else if (bytes == 2) asm volatile(LOAD ".u16 %0, [%1];" : "=r"(low) : "l"(from) : "memory");
    else if (bytes == 4) asm volatile(LOAD ".u32 %0, [%1];" : "=r"(low) : "l"(from) : "memory");
    else asm volatile(LOAD ".v2.u32 {%0, %1}, [%2];" : "=r"(low), "=r"(high) : "l"(from) : "memory");
    return u64(high) << 32 | low;
}

// Stores the low 1, 2, 4 or 8 bytes of `value`.
__device__ __forceinline__ void store_bytes(char* to, u32 bytes, u64 value) {
    if (bytes == 1) asm volatile("st.global.u8 [%0], %1;" : : "l"(to), "r"(u32(value)) : "memory");
    else if (bytes == 2) asm volatile("st.global.u16 [%0], %1;" : : "l"(to), "r"(u32(value)) : "memory");
    else if (bytes == 4) asm volatile("st.global.u32 [%0], %1;" : : "l"(to), "r"(u32(value)) : "memory");
    else asm volatile("st.global.u64 [%0], %1;" : : "l"(to), "l"(value) : "memory");
}

// Enough of an address to tell its alignment.
__device__ __forceinline__ u32 low_bits(const void* address) { return u32(reinterpret_cast<u64>(address)); }

// Hides where `x` comes from. Given a loop's counter, the compiler would otherwise keep a register for everything that
// follows from it, and the vectors in flight leave too few.
__device__ __forceinline__ u32 opaque(u32 x) {
    asm volatile("" : "+r"(x));
    return x;
}

struct Copy {
    const char* source;
    Sinks sinks;
    u32 bytes;
    bool is_final;  // No peer is about to read the first sink. None ever reads the second.
};

namespace copying {

constexpr u32 WARPS = THREADS / WARP;

// A warp moves a row with one instruction, and a piece in one trip to memory.
constexpr u32 ROW = WARP * VECTOR;
constexpr u32 PIECE = IN_FLIGHT * ROW;

template <bool FINAL>
__device__ __forceinline__ void store_rows(char* sink, u32 at, u32 end, const Vector (&rows)[IN_FLIGHT]) {
#pragma unroll
    for (u32 row = 0; row < IN_FLIGHT; ++row) {
        store_vector_if<FINAL>(at + row * ROW < end, sink + at + row * ROW, rows[row]);
    }
}

// One warp copies every WARPS-th piece, from the one at byte `start`. All addresses are aligned to vectors.
__device__ __forceinline__ void aligned_pieces(Copy job, u32 start, u32 lane) {
    // The warp with the first piece also takes the bytes after the last vector, in the same trip to memory.
    const u32 end = job.bytes / VECTOR * VECTOR;
    const bool in_tail = start == 0 && end + lane < job.bytes;
    const u32 tail = in_tail ? load_bytes(job.source + end + lane, 1) : 0;
#pragma unroll 1
    for (u32 at = start + lane * VECTOR; at < end; at = opaque(at + WARPS * PIECE)) {
        Vector rows[IN_FLIGHT];
#pragma unroll
        for (u32 row = 0; row < IN_FLIGHT; ++row) {
            rows[row] = load_vector_if(at + row * ROW < end, job.source + at + row * ROW);
        }
        if (job.is_final) store_rows<true>(job.sinks.first, at, end, rows);
        else store_rows<false>(job.sinks.first, at, end, rows);
        if (job.sinks.second) store_rows<true>(job.sinks.second, at, end, rows);
    }
    if (in_tail) store_bytes(job.sinks.first + end + lane, 1, tail);
    if (in_tail && job.sinks.second) store_bytes(job.sinks.second + end + lane, 1, tail);
}

// The vector that starts `shift` bytes into `low` and goes on in `high`.
__device__ __forceinline__ Vector straddle(Vector low, Vector high, u32 shift) {
    // Registers cannot be indexed at run time, so the words move down by two, then by one.
    u32 words[8] = {low.word[0],  low.word[1],  low.word[2],  low.word[3],
                    high.word[0], high.word[1], high.word[2], high.word[3]};
#pragma unroll
    for (int i = 0; i < 6; ++i) words[i] = shift & 8 ? words[i + 2] : words[i];
#pragma unroll
    for (int i = 0; i < 5; ++i) words[i] = shift & 4 ? words[i + 1] : words[i];
    Vector v;
#pragma unroll
    for (int i = 0; i < 4; ++i) v.word[i] = __funnelshift_r(words[i], words[i + 1], shift % 4 * 8);
    return v;
}

// As `aligned_pieces`, for any addresses and one sink. Each aligned vector of the sink is cut from two aligned vectors
// of the source; the cache serves one of them, since the next lane loads it too.
__device__ __forceinline__ void shifted_pieces(const char* source, char* sink, u32 bytes, u32 start, u32 lane) {
    // The head and the tail, under 32 bytes each, are long enough that no vector reaches outside the source.
    u32 head = -low_bits(sink) % VECTOR;
    const u32 shift = (low_bits(source) + head) % VECTOR;
    head = min(head < shift ? head + VECTOR : head, bytes);
    const u32 end = head + (max((bytes - head + shift) / VECTOR, 1u) - 1) * VECTOR;
    const bool in_head = start == 0 && lane < head, in_tail = start == 0 && end + lane < bytes;
    const u32 head_byte = in_head ? load_bytes(source + lane, 1) : 0;
    const u32 tail_byte = in_tail ? load_bytes(source + end + lane, 1) : 0;

    // Two loads for each store, so a piece takes two trips.
    constexpr u32 ROWS = IN_FLIGHT / 2;
    u32 at = head + start + lane * VECTOR;
#pragma unroll 1
    for (bool first_half = true; at < end; first_half = !first_half) {
        Vector low[ROWS], high[ROWS];
#pragma unroll
        for (u32 row = 0; row < ROWS; ++row) {
            low[row] = load_vector_if(at + row * ROW < end, source + (at - shift) + row * ROW);
            high[row] = load_vector_if(at + row * ROW < end, source + (at - shift) + row * ROW + VECTOR);
        }
#pragma unroll
        for (u32 row = 0; row < ROWS; ++row) {
            store_vector_if(at + row * ROW < end, sink + at + row * ROW, straddle(low[row], high[row], shift));
        }
        at = opaque(at + (first_half ? PIECE / 2 : WARPS * PIECE - PIECE / 2));
    }
    if (in_head) store_bytes(sink + lane, 1, head_byte);
    if (in_tail) store_bytes(sink + end + lane, 1, tail_byte);
}

// One warp does its part of a copy.
__device__ __forceinline__ void pieces(const Copy& job, u32 start, u32 lane) {
    if ((low_bits(job.source) | low_bits(job.sinks.first) | low_bits(job.sinks.second)) % VECTOR == 0) {
        return aligned_pieces(job, start, lane);
    }
    // The sinks may be aligned unlike, so each gets a pass of its own.
    shifted_pieces(job.source, job.sinks.first, job.bytes, start, lane);
    if (job.sinks.second) shifted_pieces(job.source, job.sinks.second, job.bytes, start, lane);
}

}  // namespace copying

// Makes up to 64 independent copies, listed in shared memory, each under 2 GiB. A sink may equal its source.
__device__ __noinline__ void copy(const Copy* copies, u32 count) {
    using namespace copying;
    __builtin_assume(__isShared(copies));
    const u32 warp = threadIdx.x / WARP, lane = threadIdx.x % WARP;

    // A copy's pieces are dealt to the warps in turn. Each copy starts at another warp, so short ones run side by side.
    const u32 spacing = count <= 2 ? WARPS / 2 : count <= 4 ? WARPS / 4 : 1;
    const auto start = [&](u32 index) { return (warp - index * spacing) % WARPS * PIECE; };
#pragma unroll 1
    for (u32 base = 0; base < count; base += WARP) {
        // Each lane looks at one copy: walking the list would take longer than a short copy does.
        u32 mine = __ballot_sync(~0u, base + lane < count && start(base + lane) < copies[base + lane].bytes);
        for (; mine != 0; mine &= mine - 1) {
            const u32 index = base + __ffs(mine) - 1;
            pieces(copies[index], start(index), lane);
        }
    }
}
