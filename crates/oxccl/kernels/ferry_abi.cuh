// What the ferry shares with the host. src/cuda/proxy/abi.rs mirrors it.
#pragma once

#include "types.cuh"

// ---- In pinned host memory. Each lane has a *dock*: its slots, and from AREAS on each slot's input and output area.

constexpr u32 AREAS = 4096;

// A slot's answer rises in steps of ANSWER. The bit STOPPED says that no further answer will end a task.
constexpr u32 STOPPED = 1;
constexpr u32 ANSWER = 2;

// Chunk c of every task of a lane goes through slot c % depth. The kernel fills the input area and asks; the host
// fills the output area and answers. It holds back the answer to a slot's last chunk until the whole job has ended.
struct alignas(128) Slot {
    // The kernel writes these. Between its turns, they are all that it remembers.
    u32 asked;  // The answer that it waits for.
    u32 job;
    u64 task;
    u64 chunk;
    u64 scalar;  // The task's, if that is on the GPU.
    alignas(128) u32 answer;
};

// ---- The parameters: a Launch, then its lanes, their tasks, and the offsets of uneven shares.

constexpr u32 SMALL_WORDS = 320;
constexpr u32 LARGE_WORDS = 4000;

struct Launch {
    u32* bell;  // The word that the stream waits on between runs, if there are several. Then there is one block.
    u16 lanes;
    u16 tasks;
    u16 slots;  // Of all lanes together.
    u8 first;   // This run starts the tasks.
    u8 last;    // This run polls until they have ended.
};

// Tasks of one rank that run in order.
struct Lane {
    char* dock;
    u32 input_bytes;  // Of one area.
    u32 output_bytes;
    u16 depth;
    u16 slots;  // How many of them these tasks use.
    u16 first_task;
    u16 tasks;
};

// One buffer of a call. Its slices lie back to back.
struct Side {
    char* address;
    u64 bytes;
    // From the start of one slice to the next. If it is UNEVEN or more, the rest says where their offsets are.
    u64 stride;
    u32 first_slice;
    u32 slices;
};

constexpr u64 UNEVEN = 1ull << 63;

// One call. Its chunk c is the bytes from c * piece to (c + 1) * piece of every slice.
struct Task {
    Side input;
    Side output;
    u64 chunks;
    u64 scalar;  // 0, or the address of a scalar, with its length in the top byte.
    u32 piece;
    u32 job;  // What the host knows it by.
};
