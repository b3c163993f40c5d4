//! The types of elements. Those that the library lacks travel as several of one that it has.

use std::borrow::Cow;

use oxccl::DataType::{self, *};

#[derive(Clone, PartialEq)]
pub(crate) struct ElementType {
    pub class: Class,
    pub carrier: DataType,
    /// How many carriers an element takes.
    pub lanes: usize,
    /// As NumPy and torch have it.
    pub name: Cow<'static, str>,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Class {
    Number,
    Bool,
    Complex,
    /// It can only be moved.
    Opaque,
}

const KNOWN: [(&str, Class, DataType); 16] = [
    ("float32", Class::Number, F32),
    ("float64", Class::Number, F64),
    ("float16", Class::Number, F16),
    ("bfloat16", Class::Number, Bf16),
    ("int8", Class::Number, I8),
    ("uint8", Class::Number, U8),
    ("int32", Class::Number, I32),
    ("uint32", Class::Number, U32),
    ("int64", Class::Number, I64),
    ("uint64", Class::Number, U64),
    ("float8_e4m3fn", Class::Number, F8E4M3),
    ("float8_e5m2", Class::Number, F8E5M2),
    ("bool", Class::Bool, U8),
    ("complex32", Class::Complex, F16),
    ("complex64", Class::Complex, F32),
    ("complex128", Class::Complex, F64),
];

impl ElementType {
    /// The type of this `name`, whose elements have so many `bytes`.
    #[inline]
    pub(crate) fn new(name: impl Into<Cow<'static, str>>, bytes: usize) -> Self {
        let name = name.into();
        let known = KNOWN.iter().find(|known| known.0 == name);
        let (class, carrier) = known.map_or((Class::Opaque, U8), |&(_, class, carrier)| (class, carrier));
        let name = known.map_or(name, |known| known.0.into());
        Self { class, carrier, lanes: bytes / carrier.size(), name }
    }

    /// The type of a `kind`, such as `uint`, with so many `bytes`.
    #[inline]
    pub(crate) fn sized(kind: &str, bytes: usize) -> Self {
        let fits = |&&(name, class, carrier): &&(&str, Class, DataType)| {
            let size = carrier.size() * if class == Class::Complex { 2 } else { 1 };
            size == bytes && name.trim_end_matches(|c: char| c.is_ascii_digit()) == kind
        };
        match KNOWN.iter().find(fits) {
            Some(known) => Self::new(known.0, bytes),
            None => Self::new(format!("{kind}{}", 8 * bytes), bytes),
        }
    }
}
