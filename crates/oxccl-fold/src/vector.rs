//! What an instruction set supplies: one register, and lane-wise arithmetic on it.

use crate::Sinks;
use crate::format::Format;
use crate::operation::Operation;

/// Declares methods that combine two registers lane by lane.
macro_rules! declare {
    ($($name:ident)*) => { $(fn $name(self, other: Self) -> Self;)* };
}

/// A register of untyped bits. Method names say how they are split into lanes.
///
/// The ways to make one from nothing are `unsafe` and need the instruction set, so holding one
/// proves that the CPU has it, and the arithmetic is safe. Everything that handles a register must be
/// `#[inline(always)]` and free of closures: it gets the instruction set only by being inlined into
/// [`Vector::fold`], [`Vector::fold_any`] or [`Vector::convert`].
pub(crate) trait Vector: Copy {
    /// The register's size: a power of two from 8 to 64.
    const BYTES: usize = size_of::<Self>();

    /// Whether short loads and stores are as cheap as whole ones.
    const HAS_MASKS: bool = false;

    /// Whether long copies and streamed folds ask for their lines ahead. That gained up to 15% on a Xeon with AVX-512,
    /// and lost as much on an EPYC with AVX2.
    const PREFETCHES: bool = false;

    /// The [`Kernel`]: [`crate::kernel::fold`], compiled for the instruction set.
    ///
    /// # Safety
    ///
    /// As for [`Kernel`].
    ///
    /// [`Kernel`]: crate::kernel::Kernel
    unsafe fn fold<F: Format, O: Operation>(sources: &[*const u8], sinks: &Sinks, bytes: usize, operand: Option<u64>);

    /// [`crate::kernel::fold_any`], compiled for the instruction set.
    ///
    /// # Safety
    ///
    /// As for [`Vector::fold`].
    unsafe fn fold_any<F: Format, O: Operation>(
        sources: &[*const u8],
        sinks: &Sinks,
        bytes: usize,
        operand: Option<u64>,
    );

    /// [`crate::conversion::convert`], compiled for the instruction set.
    ///
    /// # Safety
    ///
    /// As for [`crate::conversion::Conversion`].
    unsafe fn convert<F: Format, const WIDENS: bool>(from: *const u8, to: *mut u8, elements: usize);

    /// # Safety
    ///
    /// The CPU has the instruction set, and `from` is readable for `BYTES`.
    #[inline(always)]
    unsafe fn load(from: *const u8) -> Self {
        // SAFETY: the caller vouches for `from`, and any bits are a valid register.
        unsafe { from.cast::<Self>().read_unaligned() }
    }

    /// Loads from 1 to `BYTES` bytes. Elements stay whole, but may land in any lane, and in several.
    ///
    /// # Safety
    ///
    /// The CPU has the instruction set, and `from` is readable for `bytes`.
    unsafe fn load_short(from: *const u8, bytes: usize) -> Self;

    /// # Safety
    ///
    /// `to` is writable for `BYTES`.
    #[inline(always)]
    unsafe fn store(self, to: *mut u8) {
        // SAFETY: the caller vouches for `to`.
        unsafe { to.cast::<Self>().write_unaligned(self) }
    }

    /// Undoes [`Vector::load_short`].
    ///
    /// # Safety
    ///
    /// `to` is writable for `bytes`, which is from 1 to `BYTES`.
    unsafe fn store_short(self, to: *mut u8, bytes: usize);

    /// Stores past the cache.
    ///
    /// # Safety
    ///
    /// `to` is aligned to and writable for `BYTES`, and is left alone until [`Vector::fence`].
    unsafe fn stream(self, to: *mut u8);

    /// Orders earlier streaming stores before all later stores.
    fn fence();

    /// Another register, with `bits` in every 64-bit lane.
    fn splat_64(self, bits: u64) -> Self;

    /// Another register, with `bits` in every 32-bit lane.
    #[inline(always)]
    fn splat_32(self, bits: u32) -> Self {
        self.splat_64(u64::from(bits) << 32 | u64::from(bits))
    }

    /// Another register, with `bits` in every 16-bit lane.
    #[inline(always)]
    fn splat_16(self, bits: u16) -> Self {
        self.splat_32(u32::from(bits) << 16 | u32::from(bits))
    }

    fn shift_left_32(self, bits: u32) -> Self;

    /// Shifts zeros in.
    fn shift_right_32(self, bits: u32) -> Self;

    declare!(and or xor);

    // These wrap.
    declare!(add_8 add_16 add_32 add_64 mul_8 mul_32 mul_64);

    declare!(min_i8 min_u8 min_i32 min_u32 min_i64 min_u64);
    declare!(max_i8 max_u8 max_i32 max_u32 max_i64 max_u64);
    declare!(add_f32 add_f64 mul_f32 mul_f64 div_f32 div_f64);

    // These give some NaN if either lane is one, and order -0 below +0.
    declare!(min_f32 min_f64 max_f32 max_f64);

    /// `above` in the lanes where `self` exceeds `limit`, `otherwise` in the others.
    fn if_above_u16(self, limit: Self, above: Self, otherwise: Self) -> Self;

    /// `nan` in the lanes where `self` is NaN, `number` in the others.
    fn if_nan_f32(self, nan: Self, number: Self) -> Self;

    /// `nan` in the lanes where `self` is NaN, `number` in the others.
    fn if_nan_f64(self, nan: Self, number: Self) -> Self;

    /// The f16 lanes as f32: the lower half, then the upper.
    fn widen_f16(self) -> [Self; 2];

    /// [`Vector::load`], then [`Vector::widen_f16`]. Converting straight from memory can save a shuffle.
    ///
    /// # Safety
    ///
    /// As for [`Vector::load`].
    #[inline(always)]
    unsafe fn load_f16(from: *const u8) -> [Self; 2] {
        // SAFETY: passed on from the caller.
        unsafe { Self::load(from) }.widen_f16()
    }

    /// Undoes [`Vector::widen_f16`], rounding to nearest even. A NaN with all its payload bits set
    /// keeps them.
    fn narrow_f16(halves: [Self; 2]) -> Self;
}

/// Implements methods of [`Vector`] as expressions in intrinsics, which see their operands and give
/// their result as `$raw`. The first operand is `self`.
macro_rules! intrinsics {
    ($raw:ty: $($name:ident($first:ident $(, $other:ident)*) = $result:expr;)*) => {$(
        #[inline(always)]
        fn $name(self $(, $other: Self)*) -> Self {
            // SAFETY: `self` proves the instruction set, and any bits are valid for both register types.
            unsafe {
                let $first = std::mem::transmute::<Self, $raw>(self);
                $(let $other = std::mem::transmute::<Self, $raw>($other);)*
                std::mem::transmute::<$raw, Self>($result)
            }
        }
    )*};
}

pub(crate) use intrinsics;
