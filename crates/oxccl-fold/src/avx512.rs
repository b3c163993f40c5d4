//! The AVX-512 register. Byte masks make its short loads and stores single instructions.

use std::arch::x86_64::*;

use crate::kernel::entry_points;
use crate::vector::{Vector, intrinsics};

#[derive(Clone, Copy)]
pub(crate) struct Avx512(__m512i);

impl Avx512 {
    /// Whether this CPU has all that [`Vector::fold`] is compiled with.
    #[inline]
    pub(crate) fn is_available() -> bool {
        is_x86_feature_detected!("avx512f")
            && is_x86_feature_detected!("avx512bw")
            && is_x86_feature_detected!("avx512dq")
            && is_x86_feature_detected!("avx512vl")
    }
}

/// Makes a range instruction pick the lesser lane, -0 before +0, with that lane's sign.
const LESSER: i32 = 0b0100;
const GREATER: i32 = 0b0101;

/// The lowest `bytes` bits, from 1 to 64.
#[inline(always)]
fn mask(bytes: usize) -> __mmask64 {
    u64::MAX >> (64 - bytes)
}

impl Vector for Avx512 {
    const HAS_MASKS: bool = true;
    const PREFETCHES: bool = true;

    entry_points!("avx512f,avx512bw,avx512dq,avx512vl");

    #[inline(always)]
    unsafe fn load_short(from: *const u8, bytes: usize) -> Self {
        // SAFETY: the caller vouches for the bytes under the mask, and no others are accessed.
        Self(unsafe { _mm512_maskz_loadu_epi8(mask(bytes), from.cast()) })
    }

    #[inline(always)]
    unsafe fn store_short(self, to: *mut u8, bytes: usize) {
        // SAFETY: the caller vouches for the bytes under the mask, and no others are accessed.
        unsafe { _mm512_mask_storeu_epi8(to.cast(), mask(bytes), self.0) }
    }

    #[inline(always)]
    unsafe fn stream(self, to: *mut u8) {
        // SAFETY: the caller vouches for `to` and for the fence.
        unsafe { _mm512_stream_si512(to.cast(), self.0) }
    }

    #[inline(always)]
    fn fence() {
        // SAFETY: every x86-64 CPU has SSE.
        unsafe { _mm_sfence() }
    }

    #[inline(always)]
    fn splat_64(self, bits: u64) -> Self {
        // SAFETY: `self` proves the instruction set.
        Self(unsafe { _mm512_set1_epi64(bits as i64) })
    }

    #[inline(always)]
    fn shift_left_32(self, bits: u32) -> Self {
        // SAFETY: `self` proves the instruction set.
        Self(unsafe { _mm512_sllv_epi32(self.0, self.splat_32(bits).0) })
    }

    #[inline(always)]
    fn shift_right_32(self, bits: u32) -> Self {
        // SAFETY: `self` proves the instruction set.
        Self(unsafe { _mm512_srlv_epi32(self.0, self.splat_32(bits).0) })
    }

    intrinsics! { __m512i:
        and(a, b) = _mm512_and_si512(a, b);
        or(a, b) = _mm512_or_si512(a, b);
        xor(a, b) = _mm512_xor_si512(a, b);
        add_8(a, b) = _mm512_add_epi8(a, b);
        add_16(a, b) = _mm512_add_epi16(a, b);
        add_32(a, b) = _mm512_add_epi32(a, b);
        add_64(a, b) = _mm512_add_epi64(a, b);
        mul_8(a, b) = {
            let odd = _mm512_mullo_epi16(_mm512_srli_epi16::<8>(a), _mm512_and_si512(b, _mm512_set1_epi16(!0xff)));
            _mm512_mask_blend_epi8(0xaaaa_aaaa_aaaa_aaaa, _mm512_mullo_epi16(a, b), odd)
        };
        mul_32(a, b) = _mm512_mullo_epi32(a, b);
        mul_64(a, b) = _mm512_mullo_epi64(a, b);
        min_i8(a, b) = _mm512_min_epi8(a, b);
        min_u8(a, b) = _mm512_min_epu8(a, b);
        min_i32(a, b) = _mm512_min_epi32(a, b);
        min_u32(a, b) = _mm512_min_epu32(a, b);
        min_i64(a, b) = _mm512_min_epi64(a, b);
        min_u64(a, b) = _mm512_min_epu64(a, b);
        max_i8(a, b) = _mm512_max_epi8(a, b);
        max_u8(a, b) = _mm512_max_epu8(a, b);
        max_i32(a, b) = _mm512_max_epi32(a, b);
        max_u32(a, b) = _mm512_max_epu32(a, b);
        max_i64(a, b) = _mm512_max_epi64(a, b);
        max_u64(a, b) = _mm512_max_epu64(a, b);
        if_above_u16(x, limit, above, otherwise) = {
            _mm512_mask_blend_epi16(_mm512_cmpgt_epu16_mask(x, limit), otherwise, above)
        };
    }

    // The range instructions pass over a quiet NaN, so lanes with one are masked off and get a NaN.
    intrinsics! { __m512:
        add_f32(a, b) = _mm512_add_ps(a, b);
        mul_f32(a, b) = _mm512_mul_ps(a, b);
        div_f32(a, b) = _mm512_div_ps(a, b);
        min_f32(a, b) = _mm512_mask_range_ps::<LESSER>(_mm512_set1_ps(f32::NAN), _mm512_cmpord_ps_mask(a, b), a, b);
        max_f32(a, b) = _mm512_mask_range_ps::<GREATER>(_mm512_set1_ps(f32::NAN), _mm512_cmpord_ps_mask(a, b), a, b);
        if_nan_f32(x, nan, number) = _mm512_mask_blend_ps(_mm512_cmpord_ps_mask(x, x), nan, number);
    }

    intrinsics! { __m512d:
        add_f64(a, b) = _mm512_add_pd(a, b);
        mul_f64(a, b) = _mm512_mul_pd(a, b);
        div_f64(a, b) = _mm512_div_pd(a, b);
        min_f64(a, b) = _mm512_mask_range_pd::<LESSER>(_mm512_set1_pd(f64::NAN), _mm512_cmpord_pd_mask(a, b), a, b);
        max_f64(a, b) = _mm512_mask_range_pd::<GREATER>(_mm512_set1_pd(f64::NAN), _mm512_cmpord_pd_mask(a, b), a, b);
        if_nan_f64(x, nan, number) = _mm512_mask_blend_pd(_mm512_cmpord_pd_mask(x, x), nan, number);
    }

    #[inline(always)]
    fn widen_f16(self) -> [Self; 2] {
        // SAFETY: `self` proves the instruction set.
        unsafe {
            let lower = _mm512_cvtph_ps(_mm512_castsi512_si256(self.0));
            let upper = _mm512_cvtph_ps(_mm512_extracti64x4_epi64::<1>(self.0));
            [Self(_mm512_castps_si512(lower)), Self(_mm512_castps_si512(upper))]
        }
    }

    #[inline(always)]
    unsafe fn load_f16(from: *const u8) -> [Self; 2] {
        // SAFETY: the caller vouches for the instruction set, and for both halves of the range.
        unsafe {
            let lower = _mm512_cvtph_ps(_mm256_loadu_si256(from.cast()));
            let upper = _mm512_cvtph_ps(_mm256_loadu_si256(from.add(32).cast()));
            [Self(_mm512_castps_si512(lower)), Self(_mm512_castps_si512(upper))]
        }
    }

    #[inline(always)]
    fn narrow_f16([lower, upper]: [Self; 2]) -> Self {
        // SAFETY: the registers prove the instruction set.
        unsafe {
            let lower = _mm512_cvtps_ph::<_MM_FROUND_CUR_DIRECTION>(_mm512_castsi512_ps(lower.0));
            let upper = _mm512_cvtps_ph::<_MM_FROUND_CUR_DIRECTION>(_mm512_castsi512_ps(upper.0));
            Self(_mm512_inserti64x4::<1>(_mm512_castsi256_si512(lower), upper))
        }
    }
}
