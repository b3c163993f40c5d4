// Folds and scales buffers in global memory.
//
// Every thread of a block calls `fold` or `scale` together, and there is no barrier in them. Addresses need only be
// aligned to elements, and buffers are under 2 GiB. A sink may equal a source: a thread writes only what it has read.
//
// A fold takes one of three paths, which give the same bits:
//
//     sum_vectors    the sums that training and inference spend their time in, unrolled and without branches
//     fold_vectors   any other type and operator, for up to 8 sources that are aligned alike
//     fold_words     anything, more slowly: the ends of a buffer, sources aligned unlike, up to 64 sources
#pragma once

#include "copy.cuh"
#include "element.cuh"
#include "types.cuh"

namespace folding {

using namespace element;

// A block moves a row with one instruction.
constexpr u32 ROW = THREADS * VECTOR;

// The bytes of each buffer that a path works on.
struct Span {
    u32 begin;
    u32 end;
};

// The part of the `bytes` at `address` that is made of aligned vectors.
__device__ __forceinline__ Span whole_vectors(const char* address, u32 bytes) {
    const u32 begin = min(-low_bits(address) % VECTOR, bytes);
    return {begin, begin + (bytes - begin) / VECTOR * VECTOR};
}

// Numbers the threads from the last warp, which a short buffer leaves idle: its ends then cost no time of their own.
__device__ __forceinline__ u32 thread_from_last_warp() { return threadIdx.x ^ (THREADS - WARP); }

// Words in a vector.
template <class F>
constexpr u32 WORDS = VECTOR / sizeof(typename F::Word);

// Word `i` of `v`. It selects, since an index that is known only at run time would move `v` out of the registers.
template <class F>
__device__ __forceinline__ typename F::Word word_of(Vector v, u32 i) {
    const u32 low = i * sizeof(typename F::Word) & 8 ? v.word[2] : v.word[0];
    const u32 high = i * sizeof(typename F::Word) & 8 ? v.word[3] : v.word[1];
    if constexpr (WORDS<F> == 4) return i & 1 ? high : low;
    else return u64(high) << 32 | low;
}

// The vector whose word `i` is `make(i)`.
template <class F, class Make>
__device__ __forceinline__ Vector vector_of(Make make) {
    Vector v = {};
    // A word of four elements takes so much code that a loop costs little beside it. Each word enters at the top.
#pragma unroll(F::SIZE == 1 ? 1 : 4)
    for (u32 i = 0; i < WORDS<F>; ++i) {
        const u64 word = make(i);
        if constexpr (WORDS<F> == 4) v = {v.word[1], v.word[2], v.word[3], u32(word)};
        else v = {v.word[2], v.word[3], u32(word), u32(word >> 32)};
    }
    return v;
}

// Loads a thread's vectors from IN_FLIGHT / WIDTH rows of up to WIDTH sources, and puts those of one row together.
// `at` is below `end`. What lies past `end` or `count` is made of `filler`.
template <u32 WIDTH, bool FINAL = true>
__device__ __forceinline__ void load_rows(Vector (&vectors)[IN_FLIGHT], const char* const* sources, u32 count, u32 at,
                                          u32 end, u32 filler = 0) {
#pragma unroll
    for (u32 i = 0; i < IN_FLIGHT; ++i) {
        const u32 row = i / WIDTH, source = i % WIDTH;
        const bool present = source < count && (row == 0 || at + row * ROW < end);
        const char* const from = source < count ? sources[source] : nullptr;
        vectors[i] = load_vector_if<FINAL>(present, from + at + row * ROW, filler);
    }
}

// Drops the first N vectors. Registers cannot be indexed at run time, so this is how a loop walks over them.
template <u32 N>
__device__ __forceinline__ void drop(Vector (&vectors)[IN_FLIGHT]) {
#pragma unroll
    for (u32 i = N; i < IN_FLIGHT; ++i) vectors[i - N] = vectors[i];
}

// Folds `word(first)` and those after it, at most SIZE and none from `count` on, in the pairwise order.
template <class F, u32 SIZE, class Words>
__device__ __forceinline__ Widened<F> pairwise(Words word, u32 count, Rule rule, u32 first = 0) {
    if constexpr (SIZE == 1) {
        return Widened<F>(word(first));
    } else {
        const Widened<F> left = pairwise<F, SIZE / 2>(word, count, rule, first);
        if (count <= first + SIZE / 2) return left;
        return combine(left, pairwise<F, SIZE / 2>(word, count, rule, first + SIZE / 2), rule);
    }
}

// Adding -0 changes nothing, so a word of them stands in for a source that is missing.
template <class F>
constexpr u32 ZEROS = F::SIGN | F::SIGN << (32 - F::BITS);

// Dividing by a power of two and multiplying by its reciprocal round the same number. A `divisor` of 0 gives 1.
__device__ __forceinline__ float reciprocal(u32 divisor) {
    return __uint_as_float((127 - 31 + __clz(max(divisor, 1u))) << 23);
}

// The sum of `word(0)` to `word(WIDTH - 1)`, times `factor`.
template <class F, u32 WIDTH, class Words>
__device__ __forceinline__ u32 sum_words(Words word, float factor) {
    return pairwise<F, WIDTH>(word, WIDTH, {SUM}).map([=](float x) { return x * factor; }).narrow();
}

// Calls `visit` with the format of `type`, which is one of those whose sums have code of their own.
template <class Visit>
__device__ __forceinline__ void with_summed_format(DataType type, Visit visit) {
    if (type == F32) visit(Single());
    else if (type == BF16) visit(Brain());
    else visit(Half());
}

template <u32 WIDTH>
__device__ __forceinline__ void store_sum(Sinks sinks, u32, u32 at, Vector sum) {
    store_vector(sinks.first + at, sum);
    if (sinks.second) store_vector<true>(sinks.second + at, sum);
}

// To `count` sinks that are listed in shared memory.
template <u32 WIDTH>
__device__ __forceinline__ void store_sum(char* const* sinks, u32 count, u32 at, Vector sum) {
    __builtin_assume(__isShared(sinks));
#pragma unroll
    for (u32 i = 0; i < WIDTH; ++i) store_vector_if(i < count, sinks[i] + at, sum);
}

// A fold into a list of sinks has no slots to keep in the cache, and final loads would only slow it.
template <class To>
constexpr bool USES_SLOTS = false;
template <>
constexpr bool USES_SLOTS<Sinks> = true;

// Sums more than WIDTH / 2 and at most WIDTH sources of floats, and multiplies by `factor`.
template <class F, u32 WIDTH, class To>
__device__ __noinline__ void sum_vectors(const char* const* sources, u32 count, To sinks, Span span, float factor) {
    __builtin_assume(__isShared(sources));
    __builtin_assume(count > WIDTH / 2);
    constexpr u32 ROWS = IN_FLIGHT / WIDTH;
#pragma unroll 1
    for (u32 at = span.begin + threadIdx.x * VECTOR; at < span.end; at += ROWS * ROW) {
        Vector vectors[IN_FLIGHT];
        load_rows<WIDTH, USES_SLOTS<To>>(vectors, sources, count, at, span.end, ZEROS<F>);
#pragma unroll
        for (u32 row = 0; row < ROWS; ++row) {
            if (at + row * ROW >= span.end) return;
            const Vector total = vector_of<F>([&](u32 i) {
                const auto word = [&](u32 source) { return word_of<F>(vectors[row * WIDTH + source], i); };
                return sum_words<F, WIDTH>(word, factor);
            });
            store_sum<WIDTH>(sinks, count, at + row * ROW, total);
        }
    }
}

// Folds at most IN_FLIGHT sources. The fewer they are, the more rows of each it loads at once.
template <class F>
__device__ __noinline__ void fold_vectors(const char* const* sources, u32 count, Sinks sinks, Span span, Rule rule) {
    __builtin_assume(__isShared(sources));
    u32 at = span.begin + threadIdx.x * VECTOR;
#pragma unroll 1
    while (at < span.end) {
        Vector vectors[IN_FLIGHT];
        count = opaque(count);
        if (count <= 2) load_rows<2>(vectors, sources, count, at, span.end);
        else if (count <= 4) load_rows<4>(vectors, sources, count, at, span.end);
        else load_rows<8>(vectors, sources, count, at, span.end);
        const u32 stop = min(span.end, at + (count <= 2 ? 4 : count <= 4 ? 2 : 1) * ROW);
#pragma unroll 1
        for (; at < stop; at += ROW) {
            const Vector folded = vector_of<F>([&](u32 i) {
                const auto word = [&](u32 source) { return word_of<F>(vectors[source], i); };
                return finish(pairwise<F, IN_FLIGHT>(word, count, rule), rule);
            });
            store_vector(sinks.first + at, folded);
            if (sinks.second) store_vector(sinks.second + at, folded);
            if (count <= 2) drop<2>(vectors);
            else drop<4>(vectors);
        }
    }
}

// Folds at most 64 sources. A thread takes a word at a time, or else an element.
template <class F>
__device__ __noinline__ void fold_words(const char* const* sources, u32 count, Sinks sinks, Span span, bool by_words,
                                        Rule rule) {
    __builtin_assume(__isShared(sources));
    using Word = typename F::Word;
    constexpr u32 BATCH = 8, LEVELS = 3;
    const u32 unit = by_words ? sizeof(Word) : F::SIZE;
#pragma unroll 1
    for (u32 at = span.begin + thread_from_last_warp() * unit; at < span.end; at += THREADS * unit) {
        // `waiting[level]` is the fold of 2^level batches, whose right-hand partner is still to come.
        Widened<F> waiting[LEVELS] = {}, folded = {};
#pragma unroll 1
        for (u32 first = 0; first < count; first += BATCH) {
            Word words[BATCH] = {};
#pragma unroll
            for (u32 i = 0; i < BATCH; ++i) {
                if (first + i < count) words[i] = load_bytes(sources[first + i] + at, unit);
            }
            folded = pairwise<F, BATCH>([&](u32 i) { return words[i]; }, count - first, rule);
            // As in counting: each low 1 in the batch's number is a carry. The last batch takes all that waits.
#pragma unroll
            for (u32 level = 0; level < LEVELS; ++level) {
                if (first & BATCH << level) {
                    folded = combine(waiting[level], folded, rule);
                } else if (first + BATCH < count) {
                    waiting[level] = folded;
                    break;
                }
            }
        }
        const Word word = finish(folded, rule);
        store_bytes(sinks.first + at, unit, word);
        if (sinks.second) store_bytes(sinks.second + at, unit, word);
    }
}

// The greatest of 16, 4 and 1 that divides the distances between all sources and sinks. A lane looks at two sources.
__device__ __forceinline__ u32 shared_alignment(const char* const* sources, u32 count, Sinks sinks) {
    const u32 lane = threadIdx.x % WARP;
    const auto differs = [&](const char* address) { return low_bits(address) ^ low_bits(sinks.first); };
    const u32 bits = differs(sources[min(lane, count - 1)]) | differs(sources[min(lane + WARP, count - 1)]) |
                     (sinks.second ? differs(sinks.second) : 0);
    return __all_sync(~0u, bits % VECTOR == 0) ? VECTOR : __all_sync(~0u, bits % 4 == 0) ? 4 : 1;
}

// `fold_words` for a type that is known only at run time.
__device__ __noinline__ void fold_slowly(const char* const* sources, u32 count, Sinks sinks, Span span, bool by_words,
                                         DataType type, Rule rule) {
    with_format(type, [&](auto format) { fold_words<decltype(format)>(sources, count, sinks, span, by_words, rule); });
}

// Calls the narrowest `sum_vectors` that holds 2 to 8 sources. The divisor is 0 or a power of two.
template <class To>
__device__ __forceinline__ void sum(const char* const* sources, u32 count, To sinks, Span span, DataType type,
                                    u32 divisor) {
    with_summed_format(type, [&](auto format) {
        using F = decltype(format);
        if (count == 2) sum_vectors<F, 2>(sources, count, sinks, span, reciprocal(divisor));
        else if (count <= 4) sum_vectors<F, 4>(sources, count, sinks, span, reciprocal(divisor));
        else sum_vectors<F, 8>(sources, count, sinks, span, reciprocal(divisor));
    });
}

__device__ __forceinline__ Rule rule_of(DataType type, Operator op, u32 divisor) {
    return {op == AVG || op == PRE_MUL_SUM ? SUM : op, type == I8 || type == I32 || type == I64, divisor};
}

// `scale` for one format: by vectors if source and sink are aligned alike, and otherwise by elements.
template <class F>
__device__ __noinline__ void scale_as(const char* source, char* sink, u32 bytes, typename F::Word scalar) {
    using Wide = typename F::Wide;
    const Wide factor = F::widen(scalar, 0);
    const auto scaled = [=](typename F::Word word) {
        return Widened<F>(word).map([=](Wide x) { return x * factor; }).narrow();
    };
    const bool alike = (low_bits(source) ^ low_bits(sink)) % VECTOR == 0;
    const Span span = alike ? whole_vectors(sink, bytes) : Span{0, 0};

    // The elements before and after the vectors, numbered as if they were adjacent.
    const u32 skipped = span.end - span.begin;
#pragma unroll 1
    for (u32 i = thread_from_last_warp() * F::SIZE; i < bytes - skipped; i += THREADS * F::SIZE) {
        const u32 at = i < span.begin ? i : i + skipped;
        store_bytes(sink + at, F::SIZE, scaled(load_bytes(source + at, F::SIZE)));
    }

    u32 at = span.begin + threadIdx.x * VECTOR;
#pragma unroll 1
    while (at < span.end) {
        Vector vectors[IN_FLIGHT];
        load_rows<1>(vectors, &source, 1, at, span.end);
#pragma unroll 1
        for (const u32 stop = min(span.end, at + IN_FLIGHT * ROW); at < stop; at += ROW) {
            store_vector(sink + at, vector_of<F>([&](u32 i) { return scaled(word_of<F>(vectors[0], i)); }));
            drop<1>(vectors);
        }
    }
}

}  // namespace folding

// Folds 1 to 64 sources, listed in shared memory, in the pairwise order. AVG and PRE_MUL_SUM fold as SUM. A `divisor`
// other than 0 divides the result: a float before it is rounded, an integer after it has wrapped, toward zero.
__device__ __noinline__ void fold(const char* const* sources, u32 count, Sinks sinks, u32 bytes, DataType type,
                                  Operator op, u32 divisor) {
    using namespace folding;
    __builtin_assume(__isShared(sources));
    const Rule rule = rule_of(type, op, divisor);
    const u32 alignment = shared_alignment(sources, count, sinks);

    // Elements take what lies outside this span, and vectors or words the rest. A vector is whole words of any type.
    const Span span = alignment >= 4 ? whole_vectors(sinks.first, bytes) : Span{0, 0};
    if (span.begin > 0) fold_slowly(sources, count, sinks, {0, span.begin}, false, type, rule);
    if (span.end < bytes) fold_slowly(sources, count, sinks, {span.end, bytes}, false, type, rule);
    if (alignment < VECTOR || count > IN_FLIGHT) return fold_slowly(sources, count, sinks, span, true, type, rule);

    if (rule.op == SUM && count >= 2 && (divisor & (divisor - 1)) == 0 && (type == F32 || type == BF16 || type == F16)) {
        return sum(sources, count, sinks, span, type, divisor);
    }
    with_format(type, [&](auto format) { fold_vectors<decltype(format)>(sources, count, sinks, span, rule); });
}

// Stores each element times `scalar`, whose low bytes are an element of `type`.
__device__ __noinline__ void scale(const char* source, char* sink, u32 bytes, DataType type, u64 scalar) {
    using namespace folding;
    with_format(type, [&](auto format) { scale_as<decltype(format)>(source, sink, bytes, scalar); });
}
