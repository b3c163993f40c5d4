// A short message can be pushed into its receiver's scratch as *packets*, which need no fence: each 8 bytes hold 4 of
// data and a flag that names the message, and so arrive together. Its header still carries the signature.
#pragma once

#include "copy.cuh"
#include "stripe.cuh"

namespace packet {

// The data in a packet, which is one vector.
constexpr u32 DATA = PACKET_ROW / THREADS;

// Of the edge's message `number`. It is never 0.
__device__ __forceinline__ u32 flag_of(u32 number) { return number | 1u << 31; }

// Where in the scratch of the rank `to` the packets of message `number` lie, in the stripe with this `index`.
__device__ __forceinline__ u32 offset_of(const Lane& lane, u32 index, u32 from, u32 to, u32 number) {
    const Directory& directory = head_of(lane).directory;
    const u32 edge = index * (lane.ranks - 1) + from - (from > to);
    return directory.packets + (edge * EDGE_DEPTH + number % EDGE_DEPTH) * directory.packet_bytes;
}

__device__ __forceinline__ void store(char* to, u64 data, u32 flag) {
    asm volatile("st.relaxed.sys.global.v2.u64 [%0], {%1, %2};"
                 :
                 : "l"(to), "l"(u64(flag) << 32 | u32(data)), "l"(u64(flag) << 32 | data >> 32)
                 : "memory");
}

// Loads a packet's data if it is `present`, without a branch, and otherwise gives `filler` in each word.
__device__ __forceinline__ u64 load_data_if(bool present, const char* from, u32 filler) {
    u64 data = u64(filler) << 32 | filler;
    asm volatile("{ .reg .pred p; setp.ne.u32 p, %2, 0; @p ld.global.u64 %0, [%1]; }"
                 : "+l"(data)
                 : "l"(from), "r"(u32(present))
                 : "memory");
    return data;
}

struct Packet {
    u64 halves[2];

    __device__ __forceinline__ void load_if(bool wanted, const char* from) {
        asm volatile("{ .reg .pred p; setp.ne.u32 p, %3, 0; @p ld.relaxed.sys.global.v2.u64 {%0, %1}, [%2]; }"
                     : "+l"(halves[0]), "+l"(halves[1])
                     : "l"(from), "r"(u32(wanted))
                     : "memory");
    }

    __device__ __forceinline__ bool has(u32 flag) const { return halves[0] >> 32 == flag && halves[1] >> 32 == flag; }
    __device__ __forceinline__ u64 data() const { return halves[1] << 32 | u32(halves[0]); }
};

// Flags come round again, so an old packet must not stay for ever. This is often enough for tests to get here.
__device__ __forceinline__ bool are_due_for_wiping(u32 number) { return number % 1024 < EDGE_DEPTH; }

__device__ __noinline__ void wipe_at(char* packets, u32 bytes) {
    for (u32 at = 0; at < bytes; at += VECTOR) store(packets + at, 0, 0);
    // The peer pushes here again only once it has seen the release that follows.
    fence();
}

// For the thread that is about to release message `number`, however that came.
__device__ __forceinline__ void wipe(const Lane& lane, u32 index, u32 number) {
    if (lane.kind != COLLECTIVES) return;
    wipe_at(lane.scratch + offset_of(lane, index, place(), lane.rank, number), head_of(lane).directory.packet_bytes);
}

// Where `unpack` puts the data from `peer`.
__device__ __forceinline__ Window unpacked(u32 peer) {
    const u32 bytes = stripe.lane.kind == COLLECTIVES ? head_of(stripe.lane).directory.packet_bytes / 2 : 0;
    return {reinterpret_cast<u64>(stripe.registers + (peer - (peer > stripe.lane.rank)) * bytes), bytes};
}

// Makes plain data of the peer's current message, for the whole block. The peer sent its packets before its header, so
// they are on their way. False if the communicator has failed meanwhile.
__device__ __noinline__ bool unpack(u32 peer, u32 bytes) {
    const Lane& lane = stripe.lane;
    const u32 number = stripe.counts[RECEIVER][peer] + 1;
    const char* const packets = lane.scratch + offset_of(lane, stripe.index, peer, lane.rank, number);
    for (u32 at = thread() * DATA; at < bytes; at += PACKET_ROW) {
        Packet packet = {};
        for (u32 tries = 1; !packet.has(flag_of(number)); ++tries) {
            if (tries % 1024 == 0 && has_stopped(lane)) return false;
            packet.load_if(true, packets + 2 * at);
        }
        store_bytes(reinterpret_cast<char*>(unpacked(peer).base) + at, DATA, packet.data());
    }
    return true;
}

}  // namespace packet
