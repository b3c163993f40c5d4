//! The CPU's arithmetic: folds, scaling and copies that give the same bits on every instruction set.
//!
//! There is one loop (`kernel`), generic over a register (`vector`), an element's layout in memory
//! (`format`) and an operator (`operation`). Each instruction set supplies only the register.
//!
//! ```
//! use oxccl_fold::{Fold, Isa, Sinks};
//! use oxccl_plan::{DataType, Operator};
//!
//! let (a, b, mut mean) = ([1.0f32, 2.0], [3.0f32, 6.0], [0.0f32; 2]);
//! let fold = Fold::new(Isa::best(), DataType::F32, Operator::Avg).unwrap();
//! let sinks = Sinks { slot: std::ptr::null_mut(), output: mean.as_mut_ptr().cast(), stream: false };
//! // SAFETY: three separate arrays of 8 bytes each.
//! unsafe { fold.run(&[a.as_ptr().cast(), b.as_ptr().cast()], sinks, 8, Some(2)) };
//! assert_eq!(mean, [2.0, 4.0]);
//! ```

#[cfg(target_arch = "x86_64")]
mod avx2;
#[cfg(target_arch = "x86_64")]
mod avx512;
mod conversion;
mod float_mode;
mod format;
mod isa;
mod kernel;
mod lane;
mod mixed;
#[cfg(target_arch = "aarch64")]
mod neon;
mod operation;
mod portable;
pub mod prefetch;
mod short;
mod table;
mod vector;

use std::ptr;

use oxccl_plan::{DataType, Operator};

pub use isa::Isa;
use kernel::Kernel;
use mixed::Mixed;

/// Where a result goes. Either pointer may be null.
#[derive(Clone, Copy, Debug)]
pub struct Sinks {
    /// Memory that is read again soon, so it is always written through the cache.
    pub slot: *mut u8,
    /// The caller's buffer.
    pub output: *mut u8,
    /// Asks for stores to `output` that bypass the cache. They are fenced before the call returns,
    /// which takes some hundred nanoseconds, so this pays only for long ranges.
    pub stream: bool,
}

/// The arithmetic of one element type and operator on one instruction set.
///
/// Results do not depend on the thread's floating-point mode, which is left as it was found, and no
/// exception traps. Like any arithmetic, a call may raise the sticky exception flags.
#[derive(Clone, Copy, Debug)]
pub struct Fold {
    fold: Kernel,
    product: Kernel,
    is_float: bool,
    isa: Isa,
    data_type: DataType,
    operator: Operator,
}

impl Fold {
    /// `None` if this CPU lacks `isa`, or `data_type` lacks `operator`.
    pub fn new(isa: Isa, data_type: DataType, operator: Operator) -> Option<Fold> {
        if !operator.applies_to(data_type) {
            return None;
        }
        Some(Fold {
            fold: table::kernel(isa, data_type, operator)?,
            product: table::kernel(isa, data_type, Operator::Prod)?,
            is_float: !data_type.is_integer(),
            isa,
            data_type,
            operator,
        })
    }

    /// Folds `sources` in the pairwise order, element by element, into both sinks.
    ///
    /// An average and a pre-multiplied sum fold as a sum. `divisor` divides a sum: a float's before
    /// it is rounded to the element type, an integer's after it has wrapped, toward zero.
    ///
    /// # Safety
    ///
    /// - There are from 1 to `u32::MAX` sources, and `bytes` is a multiple of the element size.
    /// - Unless `bytes` is 0, every source is readable and every sink that is not null is writable
    ///   for `bytes`, and all are aligned to the element size.
    /// - A sink either equals a source or the other sink, or does not overlap it.
    /// - `divisor` is given only for a sum, and is not 0.
    #[inline]
    pub unsafe fn run(&self, sources: &[*const u8], sinks: Sinks, bytes: usize, divisor: Option<u32>) {
        debug_assert!(!sources.is_empty() && divisor != Some(0));
        // Integers are divided as floats where that is exact.
        let uses_floats = self.is_float || divisor.is_some();
        // SAFETY: `new` checked the instruction set, and the caller vouches for the rest.
        unsafe { call(self.fold, uses_floats, sources, &sinks, bytes, divisor.map(u64::from)) }
    }

    /// Like [`Fold::run`], but each source for which `is_wide` says so holds wide elements, and if the
    /// result `stays_wide` it is stored without rounding.
    ///
    /// Wide means f32 for f16, bf16 and fp8, and the element type itself for all others. Stores may
    /// go through the cache even if `sinks` asks otherwise.
    ///
    /// # Safety
    ///
    /// As for [`Fold::run`], where each source and sink holds `elements` of its own width, and is
    /// aligned to that. A sink may equal only a source of the same width. `is_wide` is as long as `sources`.
    pub unsafe fn run_mixed(
        &self,
        sources: &[*const u8],
        is_wide: &[bool],
        sinks: Sinks,
        stays_wide: bool,
        elements: usize,
        divisor: Option<u32>,
    ) {
        debug_assert!(!sources.is_empty() && sources.len() == is_wide.len() && divisor != Some(0));
        let narrow_bytes = self.data_type.size();
        let code = table::conversions(self.isa, self.data_type)
            .filter(|_| stays_wide || is_wide.contains(&true))
            .zip(table::kernel(self.isa, DataType::F32, self.operator));
        let Some(([widen, narrow], fold_wide)) = code else {
            // SAFETY: everything is as wide as an element, and the caller vouches for the rest.
            return unsafe { self.run(sources, sinks, elements * narrow_bytes, divisor) };
        };
        let mixed = Mixed { sources, is_wide, narrow_bytes, fold_wide, widen, narrow };
        // SAFETY: the table gives code that this CPU runs, the mode is settled below, and the caller
        // vouches for the rest.
        let mut work = || unsafe { mixed.run(sinks, stays_wide, elements, divisor.map(u64::from)) };
        if float_mode::is_default() { work() } else { float_mode::with_default(&mut work) }
    }

    /// Stores each element times `scalar`, which holds an element's bits, zero-extended.
    ///
    /// # Safety
    ///
    /// As for [`Fold::run`] with one source and one sink.
    #[inline]
    pub unsafe fn scale(&self, source: *const u8, sink: *mut u8, bytes: usize, scalar: u64) {
        let sinks = Sinks { slot: sink, output: ptr::null_mut(), stream: false };
        // SAFETY: `new` checked the instruction set, and the caller vouches for the rest.
        unsafe { call(self.product, self.is_float, &[source], &sinks, bytes, Some(scalar)) }
    }
}

/// Runs `kernel`, in the default floating-point mode if that matters.
///
/// # Safety
///
/// As for [`Kernel`], less the mode.
#[inline]
unsafe fn call(
    kernel: Kernel,
    uses_floats: bool,
    sources: &[*const u8],
    sinks: &Sinks,
    bytes: usize,
    operand: Option<u64>,
) {
    // SAFETY: the caller vouches for all but the mode, which is settled here.
    unsafe {
        if uses_floats && !float_mode::is_default() {
            float_mode::with_default(&mut || kernel(sources, sinks, bytes, operand));
        } else {
            kernel(sources, sinks, bytes, operand);
        }
    }
}

/// Copies `bytes` to both sinks, reading the source once. An `isa` that this CPU lacks is replaced
/// by the portable one.
///
/// # Safety
///
/// As for [`Fold::run`] with one source of one-byte elements.
#[inline]
pub unsafe fn copy(isa: Isa, source: *const u8, sinks: Sinks, bytes: usize) {
    let only_sink = match (sinks.slot.is_null(), sinks.output.is_null()) {
        (true, true) => return,
        (false, true) => Some(sinks.slot),
        (true, false) if !sinks.stream => Some(sinks.output),
        _ => None,
    };
    match only_sink {
        _ if bytes == 0 => {}
        // SAFETY: the caller vouches for both ranges, and `ptr::copy` lets them be equal.
        Some(sink) => unsafe { ptr::copy(source, sink, bytes) },
        // SAFETY: the table gives a kernel that this CPU runs, and the caller vouches for the rest.
        None => unsafe { table::copier(isa)(&[source], &sinks, bytes, None) },
    }
}
