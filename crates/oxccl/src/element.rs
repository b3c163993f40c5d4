//! Element types and operators, as Rust types.

use half::{bf16, f16};
use oxccl_plan::{DataType, Operator};

use crate::call::Span;

mod sealed {
    pub trait Bits {
        /// The element's bits, zero-extended.
        fn bits(self) -> u64;
    }
}

/// One of the twelve types that calls carry.
pub trait Element: sealed::Bits + Copy + Send + Sync + 'static {
    /// Its name at run time.
    const DATA_TYPE: DataType;
}

/// The bits of an 8-bit float with 4 exponent and 3 mantissa bits.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(transparent)]
pub struct F8E4M3(pub u8);

/// The bits of an 8-bit float with 5 exponent and 2 mantissa bits.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(transparent)]
pub struct F8E5M2(pub u8);

macro_rules! elements {
    ($($element:ty: $data_type:ident, $bits:expr;)*) => {$(
        impl Element for $element {
            const DATA_TYPE: DataType = DataType::$data_type;
        }

        impl sealed::Bits for $element {
            fn bits(self) -> u64 {
                u64::from($bits(self))
            }
        }
    )*};
}

elements! {
    i8: I8, i8::cast_unsigned;
    u8: U8, u8::from;
    i32: I32, i32::cast_unsigned;
    u32: U32, u32::from;
    i64: I64, i64::cast_unsigned;
    u64: U64, u64::from;
    f16: F16, f16::to_bits;
    f32: F32, f32::to_bits;
    f64: F64, f64::to_bits;
    bf16: Bf16, bf16::to_bits;
    F8E4M3: F8E4M3, |element: F8E4M3| element.0;
    F8E5M2: F8E5M2, |element: F8E5M2| element.0;
}

/// How a reducing call combines the ranks' elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Op {
    /// Sum. Integers wrap.
    Sum,
    /// Product. Integers wrap.
    Prod,
    /// Maximum. NaN wins, and +0 is above -0.
    Max,
    /// Minimum. NaN wins, and -0 is below +0.
    Min,
    /// The sum divided by the number of ranks; for integers, toward zero.
    Avg,
    /// The sum of each rank's input times that rank's scalar.
    PreMulSum(Scalar),
    /// Bitwise and, on integers.
    And,
    /// Bitwise or, on integers.
    Or,
    /// Bitwise exclusive or, on integers.
    Xor,
}

impl Op {
    /// [`Op::PreMulSum`] with this rank's `scalar`, which has the type of the call's elements.
    pub fn pre_mul_sum<T: Element>(scalar: T) -> Self {
        Self::PreMulSum(Scalar::from_bits(T::DATA_TYPE, scalar.bits()))
    }

    /// The operator without its scalar.
    pub(crate) fn operator(self) -> Operator {
        match self {
            Self::Sum => Operator::Sum,
            Self::Prod => Operator::Prod,
            Self::Max => Operator::Max,
            Self::Min => Operator::Min,
            Self::Avg => Operator::Avg,
            Self::PreMulSum(_) => Operator::PreMulSum,
            Self::And => Operator::And,
            Self::Or => Operator::Or,
            Self::Xor => Operator::Xor,
        }
    }

    /// Where the scalar is, if the GPU reads it when the call runs.
    pub(crate) fn scalar_on_gpu(self) -> Option<Span> {
        match self {
            Self::PreMulSum(Scalar { data_type, bits, is_address: true }) => {
                Some(Span { address: bits as usize, bytes: data_type.size() })
            }
            _ => None,
        }
    }

    /// The bits by which this rank's input is multiplied, or [their address](Self::scalar_on_gpu), if it is.
    pub(crate) fn scalar(self) -> Option<u64> {
        match self {
            Self::PreMulSum(scalar) => Some(scalar.bits),
            _ => None,
        }
    }
}

/// One element, of a type known at run time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Scalar {
    pub(crate) data_type: DataType,
    bits: u64,
    is_address: bool,
}

impl Scalar {
    /// The element of `data_type` whose bits are the lowest of `bits`.
    pub fn from_bits(data_type: DataType, bits: u64) -> Self {
        Self { data_type, bits: bits & (u64::MAX >> (64 - 8 * data_type.size())), is_address: false }
    }

    /// The element that is at `address` whenever a call with it runs.
    ///
    /// # Safety
    ///
    /// It is used only in calls on streams. The address is aligned, and valid until they have ended.
    #[doc(hidden)]
    pub unsafe fn on_gpu(data_type: DataType, address: usize) -> Self {
        Self { data_type, bits: address as u64, is_address: true }
    }
}
