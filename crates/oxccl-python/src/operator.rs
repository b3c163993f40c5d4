//! Operators, by name or as a pre-multiplied sum, and the types that each is for.

use oxccl::{DataType, Op, bf16, f16};
use pyo3::prelude::*;
use pyo3::types::PyString;

use crate::array::{Class, ElementType};

const NAMED: [(&str, Op); 8] = [
    ("sum", Op::Sum),
    ("prod", Op::Prod),
    ("min", Op::Min),
    ("max", Op::Max),
    ("avg", Op::Avg),
    ("and", Op::And),
    ("or", Op::Or),
    ("xor", Op::Xor),
];

/// The sum of each rank's input times that rank's `scalar`, which is first rounded to the type of the elements.
#[pyclass(frozen, module = "oxccl")]
pub(crate) struct PreMulSum {
    #[pyo3(get)]
    scalar: Py<PyAny>,
}

#[pymethods]
impl PreMulSum {
    #[new]
    fn new(scalar: Py<PyAny>) -> Self {
        Self { scalar }
    }

    fn __repr__(&self, py: Python<'_>) -> PyResult<String> {
        Ok(format!("PreMulSum({})", self.scalar.bind(py).repr()?))
    }
}

#[inline]
pub(crate) fn read(op: Option<&Bound<'_, PyAny>>, element: &ElementType) -> Result<Op, String> {
    let (name, op) = match op {
        None => NAMED[0],
        Some(op) => match op.cast::<PreMulSum>() {
            Ok(sum) => ("PreMulSum", scale(sum.get().scalar.bind(op.py()), element)?),
            Err(_) => by_name(op)?,
        },
    };
    match (element.class, op) {
        (Class::Number, _)
        | (Class::Bool, Op::Min | Op::Max | Op::And | Op::Or | Op::Xor)
        | (Class::Complex, Op::Sum | Op::Avg | Op::PreMulSum(_)) => Ok(op),
        (Class::Opaque, _) => Err(format!("{} can be moved but not reduced; convert it first", element.name)),
        _ => Err(format!("{} has no operator `{name}`", element.name)),
    }
}

fn by_name(op: &Bound<'_, PyAny>) -> Result<(&'static str, Op), String> {
    let name = op.cast::<PyString>().ok().and_then(|name| name.to_str().ok());
    NAMED
        .into_iter()
        .find(|named| Some(named.0) == name)
        .ok_or_else(|| format!("{op:?} is no operator: use {}, or a PreMulSum", NAMED.map(|named| named.0).join(", ")))
}

fn scale(scalar: &Bound<'_, PyAny>, element: &ElementType) -> Result<Op, String> {
    let op = match element.carrier {
        DataType::I8 => scalar.extract::<i8>().map(Op::pre_mul_sum),
        DataType::U8 => scalar.extract::<u8>().map(Op::pre_mul_sum),
        DataType::I32 => scalar.extract::<i32>().map(Op::pre_mul_sum),
        DataType::U32 => scalar.extract::<u32>().map(Op::pre_mul_sum),
        DataType::I64 => scalar.extract::<i64>().map(Op::pre_mul_sum),
        DataType::U64 => scalar.extract::<u64>().map(Op::pre_mul_sum),
        DataType::F16 => scalar.extract().map(f16::from_f64).map(Op::pre_mul_sum),
        DataType::Bf16 => scalar.extract().map(bf16::from_f64).map(Op::pre_mul_sum),
        DataType::F32 => scalar.extract::<f32>().map(Op::pre_mul_sum),
        DataType::F64 => scalar.extract::<f64>().map(Op::pre_mul_sum),
        _ => return Err(format!("{} has no PreMulSum in Python; scale it first", element.name)),
    };
    op.map_err(|cause| format!("the scalar {scalar:?} does not suit {}: {cause}", element.name))
}
