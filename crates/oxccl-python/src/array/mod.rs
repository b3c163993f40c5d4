//! Where the elements of a Python object are, and of what type. Nothing is copied, and what is not one run of elements
//! in order is refused.

mod buffer;
mod dlpack;
mod element;
mod tensor;

pub(crate) use element::{Class, ElementType};
use pyo3::buffer::PyUntypedBuffer;
use pyo3::exceptions::PyException;
use pyo3::prelude::*;

pub(crate) struct Array {
    pub address: usize,
    pub len: usize,
    pub element: ElementType,
    /// For an array in CUDA memory, the stream on which it is to be used.
    pub stream: Option<usize>,
    is_writable: bool,
    is_contiguous: bool,
    owner: Owner,
}

/// What keeps the memory alive.
enum Owner {
    Buffer { _export: PyUntypedBuffer },
    Object { _object: Py<PyAny> },
    Tensor(Py<PyAny>),
}

/// Why an object was not read.
pub(crate) enum Unfit {
    /// The end of a sentence about it.
    Reason(String),
    /// Reading it ran Python code, in which a signal's handler raised `KeyboardInterrupt` or the like.
    Interrupted(PyErr),
}

impl<T: Into<String>> From<T> for Unfit {
    fn from(reason: T) -> Self {
        Self::Reason(reason.into())
    }
}

/// What the caller passed for `stream`.
type Stream<'a, 'py> = Option<&'a Bound<'py, PyAny>>;

impl Array {
    #[inline]
    pub(crate) fn of(object: &Bound<'_, PyAny>, is_written: bool, stream: Stream) -> Result<Self, Unfit> {
        // SAFETY: the object is alive, and this only looks at its type.
        let has_buffer = unsafe { pyo3::ffi::PyObject_CheckBuffer(object.as_ptr()) } != 0;
        let array = match has_buffer {
            true if buffer::is_masked(object) => Err("is a masked array; pass its data, or use filled()".into()),
            // An array of JAX's or CuPy's has the protocol, but it fails on a GPU.
            true => buffer::read(object).or_else(|first| {
                dlpack::read(object, stream).map_err(|second| match second {
                    Unfit::Reason(_) => first,
                    Unfit::Interrupted(_) => second,
                })
            }),
            false if tensor::is_tensor(object) => tensor::read(object, stream),
            false => dlpack::read(object, stream),
        }?;
        if !array.is_contiguous {
            Err("is not contiguous in row-major order; make a copy that is".into())
        } else if is_written && !array.is_writable {
            Err("is read-only".into())
        } else {
            Ok(array)
        }
    }

    /// For a call that outlasts its statement, after which a tensor can be given other memory.
    pub(crate) fn hold_storage(&mut self, py: Python<'_>) {
        if let Owner::Tensor(tensor) = &self.owner
            && let Ok(storage) = tensor.call_method0(py, pyo3::intern!(py, "untyped_storage"))
        {
            self.owner = Owner::Object { _object: storage };
        }
    }
}

/// The handle of `stream`, or else of the current stream of the library of `object`.
pub(crate) fn find_stream(py: Python<'_>, object: Option<&Bound<'_, PyAny>>, stream: Stream) -> PyResult<usize> {
    py.import("oxccl._streams")?.call_method1("find", (object, stream))?.extract()
}

fn unreadable(cause: PyErr) -> Unfit {
    match Python::attach(|py| cause.is_instance_of::<PyException>(py)) {
        true => format!("cannot be read as an array: {cause}").into(),
        false => Unfit::Interrupted(cause),
    }
}
