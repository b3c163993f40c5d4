// What the kernel shares with the host and with its peers. src/cuda/abi.rs mirrors it.
#pragma once

#include "types.cuh"

constexpr u32 MAX_RANKS = 64;
constexpr u32 LANES = 1 + 2 * MAX_RANKS;
constexpr u32 MAX_STEPS = 2 * MAX_RANKS;
constexpr u32 EDGE_DEPTH = 2;

// A message's data is at an offset into one of its sender's windows: its scratch, the address space of a process that
// holds both ranks, or a registered buffer. Data outside the scratch is *lent*.
constexpr u32 SCRATCH_WINDOW = 0;
constexpr u32 PROCESS_WINDOW = 1;
constexpr u32 FIRST_REGISTERED_WINDOW = 2;
constexpr u32 WINDOWS = 128;
// In place of a window: the data is in the receiver's own scratch (packet.cuh), or there is none (offer.cuh).
constexpr u32 IN_PACKETS = 254;
constexpr u32 OFFER = 255;

// The most ranks that send packets or make offers.
constexpr u32 FEW_RANKS = 8;
// The data in one packet for each thread of a block, and how many packets a thread can hold.
constexpr u32 PACKET_ROW = 8 * THREADS;
constexpr u32 PACKETS_HELD = 8;

// ---- The parameters: a Launch, then its lanes, their tasks, and those tasks' steps.

constexpr u32 SHORT_WORDS = 34;
constexpr u32 SMALL_WORDS = 320;
constexpr u32 LARGE_WORDS = 4000;

// Whether a run goes on where the run before it stopped, or starts the tasks, or first tries a quicker way: for its
// only task, or with BY_TRANSFERS for each brief lane. `execute_large` lacks the last three.
enum Start : u8 { RESUMED, AFRESH, BY_OFFER, BY_SLOTS, BY_PACKETS, BY_TRANSFERS };

// With BY_PACKETS, what the task's steps come to. Rank r's part of a buffer lies r strides into it.
struct Hop {
    const char* input;
    char* output;
    u32 input_stride;
    u32 output_stride;
    u32 bytes;     // In a part.
    u8 receivers;  // One bit for each peer that gets its part of the input.
    u8 sources;    // One for each rank whose part goes into the output, which may be this one.
    u8 folds;
    u8 posting_steps;
};

struct alignas(8) Launch {
    u16 lanes;
    u16 tasks;
    u16 stripes;  // Of all lanes together.
    Start start;
    u8 last;  // This run polls until the tasks have ended.
    Hop hop;
};

enum LaneKind : u8 { COLLECTIVES, SENDS, RECEIVES };

// Tasks of one rank that run in order.
struct Lane {
    char* scratch;
    u32 slots;  // Where this lane's slots start in the scratch.
    u32 stripe_bytes;  // From one stripe's slots to the next one's.
    u16 is_brief;  // Its only task is a send or a receive with one chunk for each stripe, and no loan.
    u16 first_task;
    u16 tasks;
    u16 stripes;
    u8 index;  // Among the rank's lanes.
    LaneKind kind;
    u8 peer;  // For collectives, the rank itself.
    u8 rank;
    u16 ranks;
    u8 rings;    // Peers' streams may be waiting, rather than their kernels.
    u8 one_gpu;  // All ranks are in this process and on this GPU, so fences need reach no further.
};

// The one kind of call that the kernel tells from the others.
constexpr u8 ALL_REDUCE = 0;

// One call.
struct Task {
    char* output;
    u64 output_bytes;
    u64 longest_slice;
    u64 count;  // Of its signature.
    u64 terms;  // The same: from the lowest byte up, kind, type, operator and root.
    u64 scalar;  // With BY_OFFER, the bytes in each block's part instead.
    u32 other_calls;  // With the head's counts, this makes a collective's number.
    u32 chunk_bytes;
    u32 slot_bytes;
    u32 unused;
    u16 first_step;
    u16 steps;
    u16 stripes;
    u8 lends;         // It ends only once peers have released all its messages.
    u8 scalar_bytes;  // Unless 0, `scalar` is the address of so many bytes.
};

constexpr u8 READS_INPUT = 1;
constexpr u8 WRITES_OUTPUT = 2;
constexpr u8 FOLDS = 4;
constexpr u8 DIVIDES = 8;
constexpr u8 SCALES = 16;  // It pre-multiplies the input.
// With READS_INPUT or WRITES_OUTPUT: that address is an offset into the stripe's registers.
constexpr u8 FROM_REGISTER = 32;
constexpr u8 TO_REGISTER = 64;

// A step of a plan, bound to its slice. Besides messages, it has at most one source and one sink.
struct Step {
    const char* input;
    char* output;
    u64 bytes;
    u64 count;    // For the signature of its messages.
    // One bit for each peer that it reads from, and for each that it sends to. A message to all others is counted on
    // the rank's edge to itself too.
    u64 peers[2];
    u64 loan;     // 0, or where peers find its value: a window in the top byte, and an offset.
    u8 target;    // The edge whose count picks the slot: the peer's, or the rank's own.
    u8 slot;      // The first of the slots that it fills in turn.
    u8 flags;
    u8 phase_steps;  // How many steps its phase has.
    u8 place;        // How many chunks into their messages its values are.
    // How many times longer than the slice's elements those of its input, its peers and its result are.
    u8 input_width;
    u8 peer_width;
    u8 width;
};

// ---- In host memory, which the host can write while the GPU is stuck.

enum Cause : u64 { MISMATCH = 1, GONE, UNREADABLE };

struct Signature {
    u64 number;
    u64 count;
    u64 terms;
};

// Why a kernel failed. src/health/cause.rs reads it.
struct Report {
    u64 cause;
    u64 peer;
    Signature expected;
    Signature found;
};

// The signature of one of a rank's last collectives. A collective's *turn* counts those that have run on the GPU, from
// 1, and picks its place among the notes. Each word has `turn / NOTES + 1` in its top byte, against torn reads.
constexpr u32 NOTES = 32;
constexpr u32 NOTE_WORDS = 3;
struct Note {
    u64 words[NOTE_WORDS];
    u64 unused;
};

// The call in which a lane last had to wait. It still does if it lacks a peer.
struct Stall {
    u64 call;   // The turn of the first stripe. For a send or a receive, the count, with the type in the top byte.
    u64 since;  // Changes with each new wait.
};

// The host suspects that `peer` made a call in host memory in place of this turn. It did, if it has no note of the turn.
struct Doubt {
    u64 turn;  // With DOUBTED, and written last.
    u64 peer;
    Signature expected;
    Signature found;
};

constexpr u64 DOUBTED = 1ull << 32;

// What a rank's kernels and its monitor tell each other. src/cuda/ledger.rs is the other side.
struct Ledger {
    Note notes[NOTES];
    Stall stalls[LANES];
    Doubt doubt;
};

// ---- A rank's scratch, which its peers map: a Head, a Port for each stripe and rank, packets, then each lane's slots.
// A stripe's registers follow its slots for collectives.

struct Window {
    u64 base;
    u64 bytes;
};

struct Directory {
    const u32* failure;  // Not 0 once the communicator has failed.
    const char* gone;    // Rank 0's u32 that is not 0 once it has left. Each next rank's is `status_bytes` further.
    char* bells;         // Rank 0's u32 for each lane, on which its streams wait. The same.
    u8* lacks;           // Rank 0's flags for the peers that it waits for, by edge and end. The same.
    u64 status_bytes;
    Report* report;
    Ledger* ledger;
    u64 in_process;  // One bit for each rank of this process.
    u64 scratch_bytes;
    u32 packets;       // Where they start in the scratch.
    u32 packet_bytes;  // For one message. With 0, no packets are sent.
    u32 registers;     // The first stripe's. Pre-multiplied input and unpacked messages lie at their start.
    u32 unused;
    char* scratch[MAX_RANKS];
};

struct Head {
    u32 failed;   // Once this is set, every call fails.
    u32 turns;    // Collectives that have run.
    u32 skipped;  // Collectives that were refused since there are graphs.
    u32 unused;
    Directory directory;
    u32 exits[LANES + 1];  // Counts the blocks that have left the kernel whose first lane this is.
    u32 probes[MAX_RANKS];
    Window windows[WINDOWS][MAX_RANKS];
    Note notes[NOTES];
};

constexpr u32 PORTS = (sizeof(Head) + 127) / 128 * 128;

// This rank's ends of the edges from and to one peer. Everything that it polls is in its own memory.
struct alignas(128) Edge {
    // The peer writes these.
    u64 inbox[EDGE_DEPTH][5];
    u32 released;   // How many of this rank's messages it is done with.
    u32 borrowing;  // It may be reading a loan, or writing to an output that was offered.
    u32 revoked;    // It has failed, and its buffers must be left alone.
    // Messages received from the peer, and sent to it. For the rank itself, messages sent to all others.
    u32 counts[2];
};

// How far a stripe has got in its lane.
struct Cursor {
    u32 round;
    u16 task;
    u8 step;
    bool stalled;  // The host has been told that it waits here.
};

// What a stripe leaves behind when its block turns to something else.
struct alignas(64) Seat {
    // For each peer whose message, or whose release, the stripe waits for: one more than the lane whose bell to ring.
    u8 wants[2][MAX_RANKS];
    Cursor cursor;
    u32 slot_bytes;  // Of the task that last filled a slot.
};

struct Port {
    Edge edges[2];  // For collectives, and for sends and receives.
    Seat seats[2];  // For the lane to the peer, and the one from it. A rank's first own seat is for collectives.
};
