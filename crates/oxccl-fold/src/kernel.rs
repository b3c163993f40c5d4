//! The one loop: load all sources, fold them pairwise in registers, round once, store.
//!
//! The number of sources is a run-time value. The branches on it go the same way in every round and
//! are shared by four registers, so they cost little, and one instantiation serves every count.

use std::marker::PhantomData;
use std::mem::MaybeUninit;
use std::ops::Range;

use crate::format::Format;
use crate::operation::Operation;
use crate::vector::Vector;
use crate::{Sinks, prefetch};

/// One instantiation of [`fold`]. The last argument goes to [`Operation::finish`].
///
/// # Safety
///
/// The CPU has the kernel's instruction set, the thread is in the default floating-point mode if
/// floats are used, and the arguments are as [`crate::Fold::run`] demands.
pub(crate) type Kernel = unsafe fn(&[*const u8], &Sinks, usize, Option<u64>);

const CACHE_LINE: usize = 64;

/// How far ahead of a block its sources and its sinks are asked for.
const SOURCES_AHEAD: usize = 2048;
const SINKS_AHEAD: usize = 1024;

/// Sources that are folded without leaving the registers.
const GROUP: usize = 8;

/// Partial results that can wait for their right-hand side: one per bit of the number of groups.
const LEVELS: usize = (u32::BITS - GROUP.ilog2()) as usize;

/// Widened elements, at the same offset in each source.
type Lanes<V> = [V; 4];

type Waiting<V> = [MaybeUninit<Lanes<V>>; LEVELS];

/// Implements [`Vector::fold`], [`Vector::fold_any`] and [`Vector::convert`], with the given target features.
macro_rules! entry_points {
    ($($features:literal)?) => {
        entry_points!(@one fold $($features)?);
        entry_points!(@one fold_any $($features)?);

        $(#[target_feature(enable = $features)])?
        unsafe fn convert<F: $crate::format::Format, const WIDENS: bool>(from: *const u8, to: *mut u8, count: usize) {
            // SAFETY: passed on from the caller.
            unsafe { $crate::conversion::convert::<Self, F, WIDENS>(from, to, count) }
        }
    };
    (@one $name:ident $($features:literal)?) => {
        #[inline(never)]
        $(#[target_feature(enable = $features)])?
        unsafe fn $name<F: $crate::format::Format, O: $crate::operation::Operation>(
            sources: &[*const u8],
            sinks: &$crate::Sinks,
            bytes: usize,
            operand: Option<u64>,
        ) {
            // SAFETY: passed on from the caller.
            unsafe { $crate::kernel::$name::<Self, F, O>(sources, sinks, bytes, operand) }
        }
    };
}

pub(crate) use entry_points;

/// Folds up to a cache line of one group if single loads cover it, and hands anything else on. Setting
/// up the general loop would take longer than such a fold does.
///
/// # Safety
///
/// As for [`Kernel`].
#[inline(always)]
pub(crate) unsafe fn fold<V: Vector, F: Format, O: Operation>(
    sources: &[*const u8],
    sinks: &Sinks,
    bytes: usize,
    operand: Option<u64>,
) {
    if bytes > CACHE_LINE || sources.len() > GROUP || !(V::HAS_MASKS || bytes.is_multiple_of(V::BYTES)) {
        // SAFETY: passed on from the caller.
        return unsafe { V::fold_any::<F, O>(sources, sinks, bytes, operand) };
    }
    let mut offset = 0;
    while offset < bytes {
        let span =
            Span::<V, F, O, false>::new(offset, if V::HAS_MASKS { V::BYTES.min(bytes - offset) } else { V::BYTES });
        // SAFETY: the span lies within `bytes`, and one group is all the sources.
        unsafe { span.finish(span.fold_group(sources), sinks, operand) };
        offset += V::BYTES;
    }
}

/// Folds any length and any number of sources.
///
/// # Safety
///
/// As for [`Kernel`].
#[inline(always)]
pub(crate) unsafe fn fold_any<V: Vector, F: Format, O: Operation>(
    sources: &[*const u8],
    sinks: &Sinks,
    bytes: usize,
    operand: Option<u64>,
) {
    let block = Span::<V, F, O, true>::REGISTERS * V::BYTES;
    let stream = sinks.stream && !sinks.output.is_null() && bytes >= CACHE_LINE + block;
    let sinks = Sinks { stream, ..*sinks };
    let mut waiting = [const { MaybeUninit::uninit() }; LEVELS];
    // Other folds find most of their data in the core's own cache, and the hints would only slow them.
    let prefetches = V::PREFETCHES && (sources.len() == 1 || stream);
    let prefetch_until = if prefetches { bytes.saturating_sub(SOURCES_AHEAD + block) } else { 0 };

    // Short spans lead up to the first cache line if streaming, blocks follow, and short spans finish.
    // The outer loop lets both ends share one copy of the code.
    let mut offset = 0;
    let mut short_until = match stream {
        true => sinks.output.addr().wrapping_neg() % CACHE_LINE,
        false if bytes < block => bytes,
        false => 0,
    };
    loop {
        while offset < short_until {
            let span = Span::<V, F, O, false>::new(offset, V::BYTES.min(short_until - offset));
            // SAFETY: the span ends by `short_until`, which is a whole number of elements within `bytes`.
            unsafe { span.finish(span.fold_all(sources, &mut waiting), &sinks, operand) };
            offset += span.bytes;
        }
        if offset == bytes {
            break;
        }
        while bytes - offset >= block {
            if offset < prefetch_until {
                ask_ahead(sources, &sinks, offset..offset + block);
            }
            let span = Span::<V, F, O, true>::new(offset, block);
            // SAFETY: the block lies within `bytes`. If streaming, the first began at a cache line.
            unsafe { span.finish(span.fold_all(sources, &mut waiting), &sinks, operand) };
            offset += block;
        }
        short_until = bytes;
    }
    if stream {
        V::fence();
    }
}

/// Asks for the lines that lie some way ahead of `block`.
#[inline(always)]
fn ask_ahead(sources: &[*const u8], sinks: &Sinks, block: Range<usize>) {
    let lines = block.step_by(CACHE_LINE);
    for source in sources {
        lines.clone().for_each(|line| prefetch::for_reading_later(source.wrapping_add(line + SOURCES_AHEAD)));
    }
    for (sink, is_cached) in [(sinks.slot, true), (sinks.output, !sinks.stream)] {
        if is_cached && !sink.is_null() {
            lines.clone().for_each(|line| prefetch::for_writing(sink.wrapping_add(line + SINKS_AHEAD)));
        }
    }
}

/// The same range of every source and sink: a `BLOCK` that widens to four full registers, or else
/// at most one register of elements.
///
/// The `unsafe` methods need what [`Kernel`] does, with the span inside the buffers.
struct Span<V, F, O, const BLOCK: bool> {
    offset: usize,
    bytes: usize,
    types: PhantomData<(V, F, O)>,
}

impl<V: Vector, F: Format, O: Operation, const BLOCK: bool> Span<V, F, O, BLOCK> {
    /// Registers of elements.
    const REGISTERS: usize = if BLOCK { 4 / F::SPREAD } else { 1 };

    /// How many of the [`Lanes`] count. The others hold copies, which the compiler drops.
    const LIVE: usize = Self::REGISTERS * F::SPREAD;

    #[inline(always)]
    fn new(offset: usize, bytes: usize) -> Self {
        Self { offset, bytes, types: PhantomData }
    }

    /// Folds groups as a binary counter counts: two results that cover equally many sources merge at
    /// once, and what remains at the end merges from the right. That is the pairwise order.
    #[inline(always)]
    unsafe fn fold_all(&self, mut sources: &[*const u8], waiting: &mut Waiting<V>) -> Lanes<V> {
        let (mut groups, mut depth) = (0u32, 0);
        loop {
            // SAFETY: passed on from the caller, and at least one source is left.
            let mut lanes = unsafe { self.fold_group(sources) };
            if sources.len() <= GROUP {
                // SAFETY: the entries below `depth` have been written.
                return if depth == 0 { lanes } else { unsafe { Self::merge(waiting, 0..depth, lanes) } };
            }
            let keep = depth - groups.trailing_ones() as usize;
            // SAFETY: the entries below `depth` have been written.
            lanes = unsafe { Self::merge(waiting, keep..depth, lanes) };
            // SAFETY: one entry waits per set bit of `groups`, which stays below `2^LEVELS`.
            unsafe { waiting.get_unchecked_mut(keep).write(lanes) };
            (sources, groups, depth) = (&sources[GROUP..], groups + 1, keep + 1);
        }
    }

    /// Folds the written entries at `levels` into `lanes`, from the right.
    #[inline(always)]
    unsafe fn merge(waiting: &Waiting<V>, levels: Range<usize>, mut lanes: Lanes<V>) -> Lanes<V> {
        for level in levels.rev() {
            // SAFETY: the caller vouches for the entry.
            lanes = Self::apply(unsafe { waiting.get_unchecked(level).assume_init() }, lanes);
        }
        lanes
    }

    /// Folds the first [`GROUP`] sources, or all if there are fewer. There is at least one.
    #[inline(always)]
    unsafe fn fold_group(&self, sources: &[*const u8]) -> Lanes<V> {
        // SAFETY: passed on from the caller; each half has a source.
        unsafe {
            let left = self.fold_four(sources, 0);
            if sources.len() > 4 { Self::apply(left, self.fold_four(sources, 4)) } else { left }
        }
    }

    /// Folds up to four sources, starting with the one at `first`.
    #[inline(always)]
    unsafe fn fold_four(&self, sources: &[*const u8], first: usize) -> Lanes<V> {
        // SAFETY: passed on from the caller; each half has a source.
        unsafe {
            let left = self.fold_two(sources, first);
            if sources.len() > first + 2 { Self::apply(left, self.fold_two(sources, first + 2)) } else { left }
        }
    }

    /// Folds up to two sources, starting with the one at `first`.
    #[inline(always)]
    unsafe fn fold_two(&self, sources: &[*const u8], first: usize) -> Lanes<V> {
        // SAFETY: passed on from the caller, who has checked that `first` exists.
        unsafe {
            let left = self.load(*sources.get_unchecked(first));
            if sources.len() > first + 1 { Self::apply(left, self.load(sources[first + 1])) } else { left }
        }
    }

    #[inline(always)]
    fn apply(left: Lanes<V>, right: Lanes<V>) -> Lanes<V> {
        let mut lanes = left;
        lanes[0] = O::apply::<V, F::Lane>(left[0], right[0]);
        if const { Self::LIVE > 1 } {
            lanes[1] = O::apply::<V, F::Lane>(left[1], right[1]);
        }
        if const { Self::LIVE > 2 } {
            lanes[2] = O::apply::<V, F::Lane>(left[2], right[2]);
            lanes[3] = O::apply::<V, F::Lane>(left[3], right[3]);
        }
        lanes
    }

    #[inline(always)]
    unsafe fn load(&self, source: *const u8) -> Lanes<V> {
        // SAFETY: the CPU has the instruction set, and these loads cover just the span.
        unsafe {
            let from = source.add(self.offset);
            if !BLOCK {
                F::widen(V::load_short(from, self.bytes))
            } else if const { F::SPREAD == 4 } {
                F::load(from)
            } else if const { F::SPREAD == 2 } {
                let ([a, b, ..], [c, d, ..]) = (F::load(from), F::load(from.add(V::BYTES)));
                [a, b, c, d]
            } else {
                let half = from.add(2 * V::BYTES);
                [V::load(from), V::load(from.add(V::BYTES)), V::load(half), V::load(half.add(V::BYTES))]
            }
        }
    }

    /// Rounds and stores. All of the span has been read by now, so a sink may be a source.
    #[inline(always)]
    unsafe fn finish(&self, mut lanes: Lanes<V>, sinks: &Sinks, operand: Option<u64>) {
        if let Some(operand) = operand {
            for register in &mut lanes[..Self::LIVE] {
                *register = O::finish::<V, F>(*register, operand);
            }
        }
        let elements = Self::narrow(lanes);
        // SAFETY: the span lies within each sink that is not null.
        unsafe {
            if !sinks.slot.is_null() {
                self.store(elements, sinks.slot, false);
            }
            if !sinks.output.is_null() {
                self.store(elements, sinks.output, sinks.stream);
            }
        }
    }

    /// Only the first [`Self::REGISTERS`] of the result count.
    #[inline(always)]
    fn narrow(lanes: Lanes<V>) -> [V; 4] {
        let [a, b, c, d] = lanes;
        let first = F::narrow(lanes);
        if const { Self::REGISTERS == 1 } {
            [first, b, c, d]
        } else if const { Self::REGISTERS == 2 } {
            [first, F::narrow([c, d, a, b]), c, d]
        } else {
            [first, F::narrow([b, c, d, a]), F::narrow([c, d, a, b]), F::narrow([d, a, b, c])]
        }
    }

    #[inline(always)]
    unsafe fn store(&self, elements: [V; 4], sink: *mut u8, stream: bool) {
        // SAFETY: these stores cover just the span. Streamed blocks are aligned, and `fold_any` fences them.
        unsafe {
            let to = sink.add(self.offset);
            if !BLOCK {
                elements[0].store_short(to, self.bytes);
            } else if stream {
                for (index, register) in elements[..Self::REGISTERS].iter().enumerate() {
                    register.stream(to.add(index * V::BYTES));
                }
            } else {
                for (index, register) in elements[..Self::REGISTERS].iter().enumerate() {
                    register.store(to.add(index * V::BYTES));
                }
            }
        }
    }
}
