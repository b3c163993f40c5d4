//! Objects with the buffer protocol. While the export lasts, they cannot be resized.

use pyo3::buffer::PyUntypedBuffer;
use pyo3::prelude::*;
use pyo3::types::PyMemoryView;

use super::{Array, ElementType, Owner, Unfit, unreadable};

#[inline]
pub(super) fn read(object: &Bound<'_, PyAny>) -> Result<Array, Unfit> {
    // A view fills in the shape and the strides, which some objects leave out.
    let viewed = |_| PyUntypedBuffer::get(PyMemoryView::from(object)?.as_any());
    let export = PyUntypedBuffer::get(object).or_else(viewed).map_err(unreadable)?;
    if export.item_size() == 0 {
        return Err("has elements of no bytes".into());
    }
    Ok(Array {
        address: export.buf_ptr().expose_provenance(),
        len: export.item_count(),
        element: element(export.format().to_bytes(), export.item_size())?,
        stream: None,
        is_writable: !export.readonly(),
        is_contiguous: export.is_c_contiguous(),
        owner: Owner::Buffer { _export: export },
    })
}

/// NumPy's own arrays are not of a class made at run time, and so are spared the look-up.
#[inline]
pub(super) fn is_masked(object: &Bound<'_, PyAny>) -> bool {
    let find = || object.py().import("sys")?.getattr("modules")?.get_item("numpy.ma")?.getattr("MaskedArray");
    // SAFETY: the object keeps its type alive.
    let flags = unsafe { pyo3::ffi::PyType_GetFlags(object.get_type().as_type_ptr()) };
    flags & pyo3::ffi::Py_TPFLAGS_HEAPTYPE != 0 && find().and_then(|class| object.is_instance(&class)).unwrap_or(false)
}

/// Reads a `format` of Python's `struct`. Only little-endian machines are supported.
#[inline]
fn element(format: &[u8], bytes: usize) -> Result<ElementType, Unfit> {
    let kind =
        match format.strip_prefix(b"<").or(format.strip_prefix(b"=")).or(format.strip_prefix(b"@")).unwrap_or(format) {
            b"e" | b"f" | b"d" => "float",
            b"b" | b"h" | b"i" | b"l" | b"q" | b"n" => "int",
            b"B" | b"H" | b"I" | b"L" | b"Q" | b"N" => "uint",
            b"?" => "bool",
            b"Ze" | b"Zf" | b"Zd" => "complex",
            // The names of fields stand between colons.
            other if other.split(|&byte| byte == b':').step_by(2).any(|codes| codes.contains(&b'O')) => {
                return Err("holds Python objects, which mean nothing to another process".into());
            }
            other => return Ok(ElementType::new(format!("'{}'", other.escape_ascii()), bytes)),
        };
    Ok(ElementType::sized(kind, bytes))
}
